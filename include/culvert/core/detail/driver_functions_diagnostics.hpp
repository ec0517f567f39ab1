#pragma once

#include <culvert/core/detail/config.hpp>

#include <cuda.h>

#if CUDA_VERSION < 12090
namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {
using PFN_cuLogsDumpToMemory_v12090 = CUresult(CUDAAPI*)(unsigned*, char*, size_t*, unsigned);
}
#endif

// clang-format off
#define CULVERT_DETAIL_DIAGNOSTICS_FUNCTIONS(X) \
  X(StreamWriteValue32, 11070) \
  X(GraphDestroyNode, 10000) \
  X(LogsDumpToMemory, 12090)
// clang-format on

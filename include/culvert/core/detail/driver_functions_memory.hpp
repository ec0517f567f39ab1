#pragma once

#include <culvert/core/detail/config.hpp>

#include <cuda.h>

#include <cstddef>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

/// `CUmemcpyAttributes`, which toolkits before 12.8 lack. The driver's version alone decides
/// whether the function can be called.
struct BatchAttributes {
  int source_order = 1;  ///< In stream order.
  CUmemLocation source_hint{};
  CUmemLocation destination_hint{};
  unsigned flags = 0;
};
using PFN_cuMemcpyBatchAsync_v13000 = CUresult(CUDAAPI*)(CUdeviceptr*, CUdeviceptr*, std::size_t*,
                                                         std::size_t, BatchAttributes*,
                                                         std::size_t*, std::size_t, CUstream);

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

// clang-format off
#define CULVERT_DETAIL_MEMORY_FUNCTIONS(X) \
  X(MemGetAllocationGranularity, 10020) \
  X(MemAddressReserve, 10020) \
  X(MemAddressFree, 10020) \
  X(MemCreate, 10020) \
  X(MemRelease, 10020) \
  X(MemMap, 10020) \
  X(MemUnmap, 10020) \
  X(MemSetAccess, 10020) \
  X(MemPoolExportToShareableHandle, 11020) \
  X(MemPoolImportFromShareableHandle, 11020) \
  X(MemPoolExportPointer, 11020) \
  X(MemPoolImportPointer, 11020) \
  X(Memcpy3DAsync, 3020) \
  X(MemcpyBatchAsync, 13000) \
  X(ModuleGetFunction, 2000) \
  X(Array3DCreate, 3020) \
  X(ArrayDestroy, 2000) \
  X(MipmappedArrayCreate, 5000) \
  X(MipmappedArrayGetLevel, 5000) \
  X(MipmappedArrayDestroy, 5000) \
  X(TexObjectCreate, 5000) \
  X(TexObjectDestroy, 5000) \
  X(SurfObjectCreate, 5000) \
  X(SurfObjectDestroy, 5000) \
  X(TensorMapEncodeTiled, 12000)
// clang-format on

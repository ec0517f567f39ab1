#pragma once

// Raw CUDA for plain C++ tests. Culvert sees none of it.

#include "support/testing.hpp"

#include <type_traits>

namespace testing {

inline void must_succeed(cudaError_t status, cu::Location where = cu::Location::current()) {
  must(cu::check(status), where);
}

/// `kernel<<<blocks, threads, 0, stream>>>(arguments...)`
template <class... Params>
cudaError_t launch_raw(cudaStream_t stream, unsigned blocks, unsigned threads,
                       void (*kernel)(Params...), std::type_identity_t<Params>... arguments) {
  void* addresses[] = {static_cast<void*>(&arguments)..., nullptr};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), dim3{blocks}, dim3{threads},
                          addresses, 0, stream);
}

}  // namespace testing

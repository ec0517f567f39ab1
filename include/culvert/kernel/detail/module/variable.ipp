#pragma once

#include <culvert/kernel/variable.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Result<void*> variable_address(const void* symbol, DeviceChoice device,
                                                   const Call& call) {
  CULVERT_DETAIL_ASSIGN(const Context* const context, detail::chosen_context(device, call));
  void* address = nullptr;
  const CUresult status = run_in(*context, [&] {
    return with_reclaim([&] {  // This may be what loads the variable.
      const cudaError_t found = cudaGetSymbolAddress(&address, symbol);
      return culvert::check(found) ? CUDA_SUCCESS : static_cast<CUresult>(found);
    });
  });
  if (to_runtime(status) == cudaErrorInvalidSymbol) {
    return call.fail(cudaErrorInvalidSymbol,
                     {"this is not a whole __device__ or __constant__ variable"});
  }
  CULVERT_DETAIL_TRY(call(status));
  return address;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

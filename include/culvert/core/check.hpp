#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/result.hpp>

#include <cuda.h>

namespace culvert {

/// Brings a CUDA runtime call of your own in: `CULVERT_TRY(check(cudaMemset(...)))`.
/// A failure is taken out of `cudaGetLastError()`, so that the next launch is not blamed for it.
CULVERT_DETAIL_LOCAL inline Result<void> check(cudaError_t status,
                                               const char* operation = "a CUDA call",
                                               Location where = Location::current()) {
  if (status == cudaSuccess) return {};
  if (cudaPeekAtLastError() == status) static_cast<void>(cudaGetLastError());
  return Error{status, operation, {}, where};
}

/// The same for a call of the driver API, which numbers its errors like the runtime.
inline Result<void> check(CUresult status, const char* operation = "a CUDA call",
                          Location where = Location::current()) {
  if (status == CUDA_SUCCESS) return {};
  return Error{detail::to_runtime(status), operation, {}, where};
}

}  // namespace culvert

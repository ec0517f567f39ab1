#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/result.hpp>

#include <cuda.h>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Turns the status of a raw runtime call into a `Result`: `CULVERT_TRY(check(cudaMemset(...)))`. A
/// failure is taken out of `cudaGetLastError()`, so that the next launch is not blamed for it.
CULVERT_DETAIL_LOCAL Result<void> check(cudaError_t status, const char* operation = "a CUDA call",
                                        Location where = Location::current());

/// The same for a call of the driver API, which numbers its errors like the runtime.
Result<void> check(CUresult status, const char* operation = "a CUDA call",
                   Location where = Location::current());

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/check.ipp>
#endif

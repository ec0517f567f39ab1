#pragma once

/// @file
/// NCCL's statuses. `nccl.hpp` includes this.

#include <culvert/core/check.hpp>

#include <nccl.h>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Turns an NCCL status into a `Result`. The error has the nearest CUDA code, and NCCL's last
/// message. `ncclInProgress` gives `cudaErrorNotReady`.
inline Result<void> check(ncclResult_t status, const char* operation = "an NCCL call",
                          Location where = Location::current()) {
  cudaError_t code = cudaErrorUnknown;
  switch (status) {
    case ncclSuccess: return {};
    case ncclInvalidArgument:
    case ncclInvalidUsage: code = cudaErrorInvalidValue; break;
    case ncclSystemError:
    case ncclRemoteError: code = cudaErrorOperatingSystem; break;
    case ncclInProgress: code = cudaErrorNotReady; break;
    default: break;
  }
  const char* const last = status != ncclInProgress ? ncclGetLastError(nullptr) : nullptr;
  const bool has_last = last != nullptr && *last != '\0';
  return detail::Call{operation, where}.fail(
      code, {ncclGetErrorString(status), has_last ? "; NCCL's last message: " : "",
             has_last ? last : ""});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

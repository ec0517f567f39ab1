#pragma once

#include <culvert/core/check.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

/// Culvert's causes for other codes are about its own calls.
inline std::string explain_raw(cudaError_t code) {
  if (code == cudaErrorDeviceUninitialized && this_thread().hides_context)
    return "no context is current behind the operations that a Replay has noted: make the call "
           "through enqueue";
  return detail::is_sticky(code) || explain(code).empty() ? explain_status(code) : std::string{};
}

}  // namespace detail

CULVERT_DETAIL_BODY Result<void> check(cudaError_t status, const char* operation, Location where) {
  if (status == cudaSuccess) return {};
  if (cudaPeekAtLastError() == status) static_cast<void>(cudaGetLastError());
  return Error{status, operation, detail::explain_raw(status), where};
}

CULVERT_DETAIL_BODY Result<void> check(CUresult status, const char* operation, Location where) {
  if (status == CUDA_SUCCESS) return {};
  const cudaError_t code = detail::to_runtime(status);
  return Error{code, operation, detail::explain_raw(code), where};
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

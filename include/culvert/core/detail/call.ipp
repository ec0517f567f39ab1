#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/detail/hooks.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline std::string explain_sticky(cudaError_t code) {
  const auto explain_fault = hooks().explain_fault.load();
  const std::string suspects = explain_fault != nullptr ? explain_fault() : "";
  return text({cudaGetErrorString(code),
               " in work enqueued earlier; the context is lost until the process restarts",
               suspects.empty() ? "; run with CULVERT_CHECK=faults to learn which launch it was"
                                : suspects.c_str()});
}

CULVERT_DETAIL_BODY std::string explain(cudaError_t code) {
  switch (code) {
    case cudaErrorNotPermitted:
      return "CUDA calls are not allowed inside a host callback, which holds up the stream they "
             "could wait for";
    case cudaErrorInsufficientDriver:
      return "no NVIDIA driver is installed, or it is older than this CUDA runtime";
    case cudaErrorStreamCaptureInvalidated:
      return "an earlier CUDA call, made outside Culvert, is not allowed in a capture and "
             "invalidated it";
    case cudaErrorStreamCaptureImplicit:
      return "the legacy stream cannot be used while a blocking stream is being captured";
    default: return detail::is_sticky(code) ? explain_sticky(code) : std::string{};
  }
}

CULVERT_DETAIL_BODY std::string explain_status(cudaError_t code) {
  std::string cause = detail::explain(code);
  const auto read_log = process().read_driver_log.load();
  if (!cause.empty() || read_log == nullptr || this_thread().in_callback ||
      code == cudaErrorNotReady || process().exiting) {
    return cause;
  }
  char logged[512] = "";
  read_log(code, logged, sizeof logged);
  if (logged[0] == '\0') return cause;
  return text({cudaGetErrorString(code), "; the driver logged: ", logged});
}

CULVERT_DETAIL_BODY Result<void> Call::operator()(CUresult status) const {
  if (status == CUDA_SUCCESS) return {};
  return Error{to_runtime(status), operation, explain_status(to_runtime(status)), where};
}

CULVERT_DETAIL_BODY Error Call::fail(cudaError_t code) const {
  return {code, operation, detail::explain(code), where};
}

CULVERT_DETAIL_BODY Error Call::fail(cudaError_t code, Pieces cause) const {
  return {code, operation, text(cause), where};
}

CULVERT_DETAIL_BODY Error Call::invalid(Pieces cause) const {
  return fail(cudaErrorInvalidValue, cause);
}

CULVERT_DETAIL_BODY Error Call::moved_from(const char* what) const {
  return fail(cudaErrorInvalidResourceHandle,
              {"the ", what, " is empty: it was moved from, released or never created"});
}

CULVERT_DETAIL_BODY Error Call::refused_in_capture(const char* why) const {
  return fail(cudaErrorStreamCaptureUnsupported, {"not allowed during a capture: ", why});
}

CULVERT_DETAIL_BODY void report_release(CUresult status, const char* operation,
                                        Location where) noexcept {
  if (status != CUDA_SUCCESS && !is_lost(status)) {
    report_error(Call{operation, where}.fail(to_runtime(status)));
  }
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

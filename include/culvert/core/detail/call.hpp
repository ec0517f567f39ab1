#pragma once

#include <culvert/core/error_handler.hpp>
#include <culvert/core/result.hpp>

#include <cuda.h>

namespace culvert::detail {

/// The driver and the runtime number their errors alike.
constexpr cudaError_t to_runtime(CUresult status) noexcept {
  return static_cast<cudaError_t>(status);
}

/// Whether `status` says that the context runs nothing any more, so that nothing is in use.
constexpr bool is_lost(CUresult status) noexcept {
  return is_sticky(to_runtime(status)) || status == CUDA_ERROR_DEINITIALIZED ||
         status == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

/// A cause in words, where CUDA's own says too little.
inline std::string explain(cudaError_t code) {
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
    default:
      if (!is_sticky(code)) return {};
      return text({cudaGetErrorString(code),
                   " in work enqueued earlier; the context is lost until the process restarts"});
  }
}

/// A user's call: what it is, and where it was made. Turns statuses into errors.
struct Call {
  const char* operation;
  Location where;

  CULVERT_DETAIL_HOT Result<void> operator()(CUresult status) const {
    if (status == CUDA_SUCCESS) return {};
    return fail(to_runtime(status));
  }

  [[nodiscard]] CULVERT_DETAIL_COLD Error fail(cudaError_t code) const {
    return {code, operation, explain(code), where};
  }
  [[nodiscard]] CULVERT_DETAIL_COLD Error fail(cudaError_t code, Pieces cause) const {
    return {code, operation, text(cause), where};
  }
  [[nodiscard]] CULVERT_DETAIL_COLD Error invalid(Pieces cause) const {
    return fail(cudaErrorInvalidValue, cause);
  }
  /// `what` is "stream", "buffer" and so on.
  [[nodiscard]] CULVERT_DETAIL_COLD Error moved_from(const char* what) const {
    return fail(cudaErrorInvalidResourceHandle,
                {"the ", what, " is empty: it was moved from, released or never created"});
  }
  [[nodiscard]] CULVERT_DETAIL_COLD Error refused_in_capture(
      const char* why = "captured work does not run until its graph is launched") const {
    return fail(cudaErrorStreamCaptureUnsupported, {"not allowed during a capture: ", why});
  }
};

/// Reports a failed release. A lost context is no news: the call that met the fault returned it.
inline void report_release(CUresult status, const char* operation,
                           Location where = Location::current()) noexcept {
  if (status != CUDA_SUCCESS && !is_lost(status)) {
    report_error(Call{operation, where}.fail(to_runtime(status)));
  }
}

}  // namespace culvert::detail

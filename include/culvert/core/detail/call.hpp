#pragma once

#include <culvert/core/error_handler.hpp>
#include <culvert/core/result.hpp>

#include <cuda.h>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The driver and the runtime number their errors alike.
constexpr cudaError_t to_runtime(CUresult status) noexcept {
  return static_cast<cudaError_t>(status);
}

/// Whether `status` says that the context runs nothing any more, so that nothing is in use.
constexpr bool is_lost(CUresult status) noexcept {
  return detail::is_sticky(to_runtime(status)) || status == CUDA_ERROR_DEINITIALIZED ||
         status == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

/// A cause in words, where CUDA's own says too little.
std::string explain(cudaError_t code);

/// The same for a status that CUDA has just given. Without a cause of its own it adds the driver's.
std::string explain_status(cudaError_t code);

/// A user's call: what it is, and where it was made. Turns statuses into errors.
struct Call {
  const char* operation;
  Location where;

  Result<void> operator()(CUresult status) const;

  [[nodiscard]] CULVERT_DETAIL_COLD Error fail(cudaError_t code) const;
  [[nodiscard]] CULVERT_DETAIL_COLD Error fail(cudaError_t code, Pieces cause) const;
  [[nodiscard]] CULVERT_DETAIL_COLD Error invalid(Pieces cause) const;
  /// `what` is "stream", "buffer" and so on.
  [[nodiscard]] CULVERT_DETAIL_COLD Error moved_from(const char* what) const;
  [[nodiscard]] CULVERT_DETAIL_COLD Error refused_in_capture(
      const char* why = "captured work does not run until its graph is launched") const;
};

/// Reports a failed release. Skips a lost context, which the call that met the fault has reported.
void report_release(CUresult status, const char* operation,
                    Location where = Location::current()) noexcept;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/call.ipp>
#endif

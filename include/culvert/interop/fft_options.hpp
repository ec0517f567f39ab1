#pragma once

/// @file
/// The options of an FFT plan, and cuFFT's statuses. `cufft.hpp` includes this.

#include <culvert/core/check.hpp>
#include <culvert/core/detail/process.hpp>
#include <culvert/interop/plan_size.hpp>

#include <cufft.h>

#include <cstdint>
#include <vector>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Turns a cuFFT status into a `Result`. The error has the nearest CUDA code, and its cause names
/// the status.
inline Result<void> check(cufftResult status, const char* operation = "a cuFFT call",
                          Location where = Location::current()) {
  const auto fail = [&](cudaError_t code, const char* cause) {
    const char* const hint = detail::this_thread().hides_context
                                 ? ", behind what a Replay has noted: make the call through enqueue"
                                 : "";
    return detail::Call{operation, where}.fail(code, {cause, hint});
  };
  switch (status) {
    case CUFFT_SUCCESS: return {};
    case CUFFT_INVALID_PLAN:
      return fail(cudaErrorInvalidResourceHandle, "there is no such plan (CUFFT_INVALID_PLAN)");
    case CUFFT_ALLOC_FAILED:
      return fail(cudaErrorMemoryAllocation, "out of memory (CUFFT_ALLOC_FAILED)");
    case CUFFT_INVALID_TYPE:
      return fail(cudaErrorInvalidValue, "a wrong type (CUFFT_INVALID_TYPE)");
    case CUFFT_INVALID_VALUE:
      return fail(cudaErrorInvalidValue, "a wrong argument (CUFFT_INVALID_VALUE)");
    case CUFFT_INVALID_SIZE:
      return fail(cudaErrorInvalidValue, "a wrong size (CUFFT_INVALID_SIZE)");
    case CUFFT_INTERNAL_ERROR:
      return fail(cudaErrorUnknown, "a fault in cuFFT (CUFFT_INTERNAL_ERROR)");
    case CUFFT_EXEC_FAILED: return fail(cudaErrorUnknown, "a launch failed (CUFFT_EXEC_FAILED)");
    case CUFFT_SETUP_FAILED:
      return fail(cudaErrorInitializationError, "cuFFT could not start (CUFFT_SETUP_FAILED)");
    case CUFFT_NO_WORKSPACE:
      return fail(cudaErrorInvalidValue, "the plan has no work area (CUFFT_NO_WORKSPACE)");
    case CUFFT_NOT_SUPPORTED:
      return fail(cudaErrorNotSupported, "not supported (CUFFT_NOT_SUPPORTED)");
    default:
      return detail::Call{operation, where}.fail(cudaErrorUnknown,
                                                 {"cuFFT's status ", static_cast<int>(status)});
  }
}

/// Where the elements of a batch of transforms lie. All count elements.
///
/// The columns of a row-major matrix of width `w` are `{.stride = w, .distance = 1}`. The rows of a
/// `Buffer2D<T>` are `{.pitch = image.pitch() / sizeof(T)}`.
struct FftLayout {
  PlanSize stride = 1;    ///< From one element of a transform to the next.
  PlanSize distance = 0;  ///< From one transform to the next; 0 if each follows the last.

  /// From one row of a transform to the next, as in a `Buffer2D` or a `Buffer3D`; 0 if each follows
  /// the last. A transform of one axis is one row.
  PlanSize pitch = 0;

  /// Compares all fields.
  friend bool operator==(const FftLayout&, const FftLayout&) = default;
};

/// For `fft_plan`.
struct FftOptions {
  /// One to three lengths, the slowest axis first. For a real transform they count the real
  /// elements, and its spectrum has `n / 2 + 1` along the last.
  ///
  /// From a container, write `.sizes = {axes.begin(), axes.end()}`.
  std::vector<PlanSize> sizes{};
  PlanSize batch = 1;  ///< How many transforms one call makes.
  FftLayout input{};   ///< By default without gaps.
  FftLayout output{};  ///< By default without gaps.

  /// Compares all fields.
  friend bool operator==(const FftOptions&, const FftOptions&) = default;
};

/// @cond
inline std::string culvert_describe(FftLayout layout) {
  return detail::text(
      {"FftLayout(stride ", std::int64_t{layout.stride}, ", distance ",
       std::int64_t{layout.distance},
       layout.pitch != 0 ? detail::text({", pitch ", std::int64_t{layout.pitch}}) : "", ")"});
}
inline std::string culvert_describe(const FftOptions& options) {
  return detail::text(
      {"FftOptions(", options.sizes.size(), " axes, batch of ", std::int64_t{options.batch}, ")"});
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

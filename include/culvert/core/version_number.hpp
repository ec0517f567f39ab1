#pragma once

#include <culvert/core/check.hpp>
#include <culvert/core/detail/call.hpp>

#include <compare>

namespace culvert {

/// A compute capability or a CUDA version. Compares as expected: `version >= VersionNumber{9, 0}`.
struct VersionNumber {
  int major = 0;  ///< The 12 of 12.8.
  int minor = 0;  ///< The 8 of 12.8.

  /// Compares both parts.
  friend bool operator==(const VersionNumber&, const VersionNumber&) = default;
  /// Orders by `major`, then by `minor`.
  friend auto operator<=>(const VersionNumber&, const VersionNumber&) = default;
};

/// @cond
inline std::string culvert_describe(VersionNumber version) {
  return detail::text({version.major, ".", version.minor});
}
/// @endcond

namespace detail {
constexpr VersionNumber decode_version(int encoded) noexcept {
  return {encoded / 1000, encoded % 1000 / 10};
}
}  // namespace detail

/// The newest CUDA version that the installed driver supports. An error if there is no driver.
inline Result<VersionNumber> driver_version(Location where = Location::current()) {
  const detail::Call call{"driver_version", where};
  int encoded = 0;
  CULVERT_TRY(check(cudaDriverGetVersion(&encoded), call.operation, where));
  if (encoded == 0) return call.fail(cudaErrorInsufficientDriver);
  return detail::decode_version(encoded);
}

/// The version of the CUDA runtime that the program is linked with.
inline Result<VersionNumber> runtime_version(Location where = Location::current()) {
  int encoded = 0;
  CULVERT_TRY(check(cudaRuntimeGetVersion(&encoded), "runtime_version", where));
  return detail::decode_version(encoded);
}

}  // namespace culvert

#pragma once

#include <culvert/core/check.hpp>
#include <culvert/core/detail/call.hpp>

#include <compare>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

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
std::string culvert_describe(VersionNumber version);
/// @endcond

namespace detail {
constexpr VersionNumber decode_version(int encoded) noexcept {
  return {encoded / 1000, encoded % 1000 / 10};
}
}  // namespace detail

/// The newest CUDA version that the installed driver supports. An error if there is no driver.
Result<VersionNumber> driver_version(Location where = Location::current());

/// The version of the CUDA runtime that the program is linked with.
Result<VersionNumber> runtime_version(Location where = Location::current());

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/version_number.ipp>
#endif

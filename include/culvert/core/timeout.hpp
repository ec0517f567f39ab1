#pragma once

#include <culvert/core/detail/platform.hpp>
#include <culvert/core/detail/text.hpp>
#include <culvert/core/print.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// How long to wait, from any `std::chrono` duration. One too long to count, such as
/// `seconds::max()`, means for ever, and a negative one means not at all.
class Timeout {
 public:
  /// From a duration.
  template <class Rep, class Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> length) noexcept {
    const double count = std::chrono::duration<double, std::nano>{length}.count();
    if (count >= 9e18) {
      length_ = (std::chrono::nanoseconds::max)();
    } else if (count > 0) {
      length_ = std::chrono::nanoseconds{static_cast<std::chrono::nanoseconds::rep>(count)};
    }
  }

  /// Never negative.
  [[nodiscard]] constexpr std::chrono::nanoseconds length() const noexcept { return length_; }

 private:
  friend std::string culvert_describe(Timeout timeout);

  std::chrono::nanoseconds length_{0};
};

/// @cond
inline std::string culvert_describe(Timeout timeout) {
  return detail::text({static_cast<double>(timeout.length_.count()) / 1e6, " ms"});
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

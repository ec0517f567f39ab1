#pragma once

/// @file
/// The sizes in a plan's options. `cufft.hpp` and `cublaslt.hpp` include this.

#include <culvert/core/detail/text.hpp>

#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// A size of any integer type, which reads as a `std::int64_t`. Making the plan checks it.
class PlanSize {
 public:
  /// From any integer. One that does not fit becomes the largest that does.
  template <std::integral Integer>
  constexpr PlanSize(Integer value) noexcept : value_(static_cast<std::int64_t>(value)) {
    if (std::is_unsigned_v<Integer> && value_ < 0) value_ = INT64_MAX;
  }

  /// The number.
  constexpr operator std::int64_t() const noexcept { return value_; }

 private:
  friend std::string culvert_describe(PlanSize size) { return detail::text({size.value_}); }

  std::int64_t value_;
};

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/core/print.hpp>

#include <concepts>
#include <type_traits>

namespace culvert {  // Kernels take what follows: see CULVERT_DETAIL_TAGGED.

/// When a wait for `value` ends, given the `word` in memory.
enum class Comparison : unsigned char {
  greater_or_equal,  ///< `word - value`, taken as signed, is not negative: a counter may wrap.
  equal,             ///< `word == value`.
  bitwise_and,       ///< `(word & value) != 0`: one of the bits of `value` is set.
  bitwise_nor,       ///< `~(word | value) != 0`: one of the bits outside `value` is clear.
};

}  // namespace culvert

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

template <std::unsigned_integral T>
CULVERT_DETAIL_HOST_DEVICE constexpr bool is_met(Comparison comparison, T word, T value) noexcept {
  switch (comparison) {
    case Comparison::equal: return word == value;
    case Comparison::bitwise_and: return (word & value) != 0;
    case Comparison::bitwise_nor: return ~(word | value) != 0;
    default: return static_cast<std::make_signed_t<T>>(word - value) >= 0;
  }
}

}  // namespace detail

/// @cond
inline std::string culvert_describe(Comparison comparison) {
  switch (comparison) {
    case Comparison::greater_or_equal: return "greater or equal";
    case Comparison::equal: return "equal";
    case Comparison::bitwise_and: return "bitwise and";
    case Comparison::bitwise_nor: return "bitwise nor";
    default: return "unknown comparison";
  }
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

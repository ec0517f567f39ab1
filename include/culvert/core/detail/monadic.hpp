#pragma once

// The monadic operations of `Result`. Here they are declared once, not once for each result type.

#include <culvert/core/unexpected.hpp>

#include <tuple>
#include <type_traits>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
template <class T, class E>
class Result;
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

struct MadeBy {};

template <class R>
inline constexpr bool is_result = false;
template <class T, class E>
inline constexpr bool is_result<Result<T, E>> = true;

template <class R>
using ValueIn = typename std::remove_cvref_t<R>::value_type;
template <class R>
using ErrorIn = typename std::remove_cvref_t<R>::error_type;

/// The value of `result` as an argument list, which is empty for `void`.
template <class R>
constexpr auto value_arguments(R&& result) noexcept {
  if constexpr (std::is_void_v<ValueIn<R>>) {
    return std::tuple<>{};
  } else {
    return std::forward_as_tuple(*std::forward<R>(result));
  }
}

struct Monadic {
  template <class R, class Self>
  static constexpr R with_value(Self&& self) {
    if constexpr (std::is_void_v<ValueIn<Self>>) {
      return R();
    } else {
      return R(std::in_place, *std::forward<Self>(self));
    }
  }

  // std::apply stands in for std::invoke, whose header is costly.
  template <class Self, class F>
  static constexpr decltype(auto) on_value(Self&& self, F&& f) {
    return std::apply(std::forward<F>(f), detail::value_arguments(std::forward<Self>(self)));
  }
  template <class Self, class F>
  static constexpr decltype(auto) on_error(Self&& self, F&& f) {
    return std::apply(std::forward<F>(f), std::forward_as_tuple(std::forward<Self>(self).error()));
  }

  template <class Self, class F>
  static constexpr auto and_then(Self&& self, F&& f) {
    using R = std::remove_cvref_t<decltype(on_value(std::declval<Self>(), std::declval<F>()))>;
    static_assert(is_result<R>, "culvert: the function given to and_then must return a Result");
    if (!self.has_value()) return R(unexpect, std::forward<Self>(self).error());
    return R(on_value(std::forward<Self>(self), std::forward<F>(f)));
  }

  template <class Self, class F>
  static constexpr auto or_else(Self&& self, F&& f) {
    using R = std::remove_cvref_t<decltype(on_error(std::declval<Self>(), std::declval<F>()))>;
    static_assert(is_result<R>, "culvert: the function given to or_else must return a Result");
    if (self.has_value()) return with_value<R>(std::forward<Self>(self));
    return R(on_error(std::forward<Self>(self), std::forward<F>(f)));
  }

  template <class Self, class F>
  static constexpr auto transform(Self&& self, F&& f) {
    using U = std::remove_cvref_t<decltype(on_value(std::declval<Self>(), std::declval<F>()))>;
    using R = Result<U, ErrorIn<Self>>;
    if (!self.has_value()) return R(unexpect, std::forward<Self>(self).error());
    if constexpr (std::is_void_v<U>) {
      on_value(std::forward<Self>(self), std::forward<F>(f));
      return R();
    } else {
      return R(MadeBy{},
               [&]() -> U { return on_value(std::forward<Self>(self), std::forward<F>(f)); });
    }
  }

  template <class Self, class F>
  static constexpr auto transform_error(Self&& self, F&& f) {
    using G = std::remove_cvref_t<decltype(on_error(std::declval<Self>(), std::declval<F>()))>;
    using R = Result<ValueIn<Self>, G>;
    if (self.has_value()) return with_value<R>(std::forward<Self>(self));
    return R(unexpect, on_error(std::forward<Self>(self), std::forward<F>(f)));
  }
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

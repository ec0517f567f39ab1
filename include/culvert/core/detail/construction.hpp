#pragma once

// Stand-ins for standard traits, which take far longer to compile. `Result` asks these questions
// of every type that it holds.

#include <culvert/core/detail/config.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

template <class T>
T&& some() noexcept;  // std::declval

template <class T>
void accept(T) noexcept;

template <class T, class... Args>
concept Constructible = __is_constructible(T, Args...);

template <class T, class... Args>
concept SafelyConstructible = __is_nothrow_constructible(T, Args...);

template <class From, class To>
concept Convertible = requires { detail::accept<To>(detail::some<From>()); };

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

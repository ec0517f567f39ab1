#pragma once

// The compile errors for the arguments of a launch.
//
// A launch that is refused returns a `Refusal`, and instantiating that is the error. It is
// instantiated at the caller's line, not in the body of `launch`, so the compiler's backtrace has
// one step, and names only the parameter and the argument at fault.

#include <culvert/kernel/detail/launch/argument_rules.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

// A static_assert takes only a literal, so each position has a `Refusal` of its own.
// NOLINTBEGIN(readability-duplicate-include)
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 1
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 2
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 3
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 4
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 5
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 6
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 7
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 8
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 9
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 10
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 11
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 12
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 13
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 14
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 15
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 16
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 17
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 18
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 19
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 20
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 21
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 22
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 23
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 24
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 25
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 26
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 27
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 28
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 29
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 30
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 31
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 32
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 33
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 34
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 35
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 36
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 37
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 38
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
#define CULVERT_DETAIL_AT 39
#include <culvert/kernel/detail/launch/refusal_reasons.inc>
// NOLINTEND(readability-duplicate-include)

/// The `Refusal` of a wrong count, or else of the first bad argument. `Position` counts from 1.
template <std::size_t Position, class Params, class... Args>
struct FirstRefusal;
template <std::size_t Position, class Param, class... Params>
struct FirstRefusal<Position, Types<Param, Params...>> {
  using type = Refusal<Position, Verdict::missing, Param, void>;
};
template <std::size_t Position, class Arg, class... Args>
struct FirstRefusal<Position, Types<>, Arg, Args...> {
  using type = Refusal<Position, Verdict::surplus, void, Arg&>;
};
template <std::size_t Position, class Param, class... Params, class Arg, class... Args>
struct FirstRefusal<Position, Types<Param, Params...>, Arg, Args...>
    : std::conditional_t<
          sizeof...(Params) != sizeof...(Args) || accepts<Types<Param>, Arg>,
          FirstRefusal<Position + 1, Types<Params...>, Args...>,
          std::type_identity<Refusal<Position, detail::judge<Param, Arg&>(), Param, Arg&>>> {};

template <class Params, class... Args>
struct LaunchOutcome : FirstRefusal<1, Params, Args...> {};
template <class Params, class... Args>
  requires accepts<Params, Args...>
struct LaunchOutcome<Params, Args...> {
  using type = Result<void>;
};

/// What a launch returns: `Result<void>` if `Params`, a `Types<...>`, accept `Args`.
template <class Params, class... Args>
using LaunchResult = typename LaunchOutcome<Params, std::remove_reference_t<Args>...>::type;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/error_handler.hpp>

#include <exception>
#include <type_traits>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Calls `body`, which returns a `Result<void>` or nothing.
template <class Body, class... Args>
Result<void> run_body(Body&& body, Args&&... args) {
  using Returned = decltype(body(std::forward<Args>(args)...));
  constexpr bool gives_result = std::is_convertible_v<Returned, Result<void>>;
  static_assert(gives_result || std::is_void_v<Returned>,
                "culvert: the callable must return Result<void> or nothing: capture a variable to "
                "get a value out, and give a CUDA status to check()");
  if constexpr (gives_result) {
    return body(std::forward<Args>(args)...);
  } else {
    static_cast<void>(body(std::forward<Args>(args)...));
    return {};
  }
}

/// Runs a user's code that has no caller. Its errors and exceptions go to the error handler.
/// `Catches` keeps apart the copies of files that are built with exceptions and without.
template <bool Catches, class Run>
void run_and_report([[maybe_unused]] const Call& call, Run&& run) noexcept {
  const auto attempt = [&] {
    if (const Result<void> outcome = run(); !outcome) report_error(outcome.error());
  };
#if CULVERT_DETAIL_EXCEPTIONS
  try {
    attempt();
  } catch (const std::exception& exception) {
    report_error(call.fail(cudaErrorUnknown, {"it threw an exception: ", exception.what()}));
  } catch (...) {
    report_error(call.fail(cudaErrorUnknown, {"it threw something that is no std::exception"}));
  }
#else
  attempt();
#endif
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

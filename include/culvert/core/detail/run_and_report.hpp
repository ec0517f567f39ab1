#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/error_handler.hpp>

#include <exception>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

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

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

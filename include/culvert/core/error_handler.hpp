#pragma once

#include <culvert/core/error.hpp>

#include <cstdio>

namespace culvert {

/// Receives the errors that have no caller: those of destructors and host callbacks.
/// It may run on any thread, CUDA's included, and must neither throw nor call CUDA.
using ErrorHandler = void (*)(const Error&);

/// The default handler. Prints the message to standard error.
inline void print_error(const Error& error) {
  static_cast<void>(std::fprintf(stderr, "culvert: %s\n", error.message().c_str()));
}

/// Replaces the handler for the whole process, and returns the previous one. Null restores the
/// default.
inline ErrorHandler set_error_handler(ErrorHandler handler) noexcept {
  if (handler != nullptr) detail::pin_library(reinterpret_cast<const void*>(handler));
  const ErrorHandler previous = detail::process().error_handler.exchange(handler);
  return previous != nullptr ? previous : print_error;
}

/// Hands `error` to the handler. For your own destructors and memory resources.
inline void report_error(const Error& error) noexcept {
  const ErrorHandler handler = detail::process().error_handler.load();
  (handler != nullptr ? handler : print_error)(error);
}

}  // namespace culvert

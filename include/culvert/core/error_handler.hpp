#pragma once

#include <culvert/core/error.hpp>

#include <cstdio>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Receives the errors that have no caller: those of destructors and host callbacks.
/// It may run on any thread, CUDA's included, and must neither throw nor call CUDA.
using ErrorHandler = void (*)(const Error&);

/// The default handler. Prints the message to standard error.
void print_error(const Error& error);

/// Replaces the handler for the whole process, and returns the previous one. Null restores the
/// default.
ErrorHandler set_error_handler(ErrorHandler handler) noexcept;

/// Hands `error` to the handler. For your own destructors and memory resources.
void report_error(const Error& error) noexcept;

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/error_handler.ipp>
#endif

#pragma once

#include <culvert/core/error_handler.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY void print_error(const Error& error) {
  static_cast<void>(std::fprintf(stderr, "culvert: %s\n", error.message().c_str()));
}

CULVERT_DETAIL_BODY ErrorHandler set_error_handler(ErrorHandler handler) noexcept {
  if (handler != nullptr) detail::pin_library(reinterpret_cast<const void*>(handler));
  const ErrorHandler previous = detail::process().error_handler.exchange(handler);
  return previous != nullptr ? previous : print_error;
}

CULVERT_DETAIL_BODY void report_error(const Error& error) noexcept {
  const ErrorHandler handler = detail::process().error_handler.load();
  (handler != nullptr ? handler : print_error)(error);
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

/// @file
/// Opt-in `std::format` support for each `Printable` type. Needs a standard library with `<format>`
/// (GCC 13 or later); with an older one this header adds nothing.

#include <culvert/core/print.hpp>

#if __has_include(<format>)
#include <format>
#include <string_view>

/// Formats `culvert::to_string(value)`, with a string's width and alignment options.
template <culvert::Printable T>
// NOLINTNEXTLINE(bugprone-std-namespace-modification): T is one of Culvert's.
struct std::formatter<T, char> : std::formatter<std::string_view, char> {
  /// Called by `std::format`.
  template <class Context>
  auto format(const T& value, Context& context) const {
    return std::formatter<std::string_view, char>::format(culvert::to_string(value), context);
  }
};
#endif

#pragma once

#include <culvert/core/detail/config.hpp>

#include <concepts>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>

namespace culvert::detail {

/// One part of a message: a string, a number or an address.
struct Piece {
  Piece(const char* string) : value(string != nullptr ? string : "") {}
  Piece(std::string_view string) : value(string) {}
  Piece(std::string string) : value(static_cast<std::string&&>(string)) {}
  template <std::integral I>
  Piece(I number) : value(std::to_string(number)) {}
  Piece(double number) {
    char digits[32];
    static_cast<void>(std::snprintf(digits, sizeof digits, "%g", number));
    value = digits;
  }
  Piece(const void* address) {
    char digits[32];
    static_cast<void>(
        std::snprintf(digits, sizeof digits, "0x%llx",
                      static_cast<unsigned long long>(reinterpret_cast<std::uintptr_t>(address))));
    value = digits;
  }

  std::string value;
};

using Pieces = std::initializer_list<Piece>;

/// Joins `pieces`: `text({"block of ", threads, " threads"})`.
inline std::string text(Pieces pieces) {
  std::string joined;
  for (const Piece& piece : pieces) joined += piece.value;
  return joined;
}

}  // namespace culvert::detail

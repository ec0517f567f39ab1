#pragma once

#include <culvert/core/detail/config.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>

namespace culvert::detail {

/// One part of a message: a string, a number or an address. It borrows a string, so never store it.
/// Having no destructor keeps the hundreds of messages quick to compile.
class Piece {
 public:
  Piece(const char* string) noexcept : string_(string != nullptr ? string : "") {}
  Piece(std::string_view string) noexcept : string_(string) {}
  Piece(const std::string& string) noexcept : string_(string) {}
  template <std::integral I>
  Piece(I number) noexcept
      : kind_(static_cast<I>(-1) < I{} ? Kind::integer : Kind::natural),
        bits_(static_cast<unsigned long long>(number)) {}
  Piece(double number) noexcept : kind_(Kind::real), real_(number) {}
  Piece(const void* address) noexcept
      : kind_(Kind::address), bits_(reinterpret_cast<std::uintptr_t>(address)) {}

  void append_to(std::string& message) const {
    char digits[32] = "";
    switch (kind_) {
      case Kind::string: message += string_; return;
      case Kind::integer:
        std::snprintf(digits, sizeof digits, "%lld", static_cast<long long>(bits_));
        break;
      case Kind::natural: std::snprintf(digits, sizeof digits, "%llu", bits_); break;
      case Kind::real: std::snprintf(digits, sizeof digits, "%g", real_); break;
      case Kind::address: std::snprintf(digits, sizeof digits, "0x%llx", bits_); break;
    }
    message += digits;
  }

 private:
  enum class Kind : unsigned char { string, integer, natural, real, address };

  Kind kind_ = Kind::string;
  std::string_view string_;
  unsigned long long bits_ = 0;
  double real_ = 0;
};

using Pieces = std::initializer_list<Piece>;

/// Joins `pieces`: `text({"block of ", threads, " threads"})`.
CULVERT_DETAIL_OUT_OF_LINE inline std::string text(Pieces pieces) {
  std::string joined;
  for (const Piece& piece : pieces) piece.append_to(joined);
  return joined;
}

}  // namespace culvert::detail

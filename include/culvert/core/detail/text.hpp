#pragma once

#include <culvert/core/detail/config.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// One part of a message: a string, a number or an address. It borrows a string, so never store it.
/// Having no destructor keeps the hundreds of messages quick to compile.
class Piece {
 public:
  Piece(const char* string) noexcept : size_(terminated), string_(string) {}
  Piece(std::string_view string) noexcept : size_(string.size()), string_(string.data()) {}
  Piece(const std::string& string) noexcept : size_(string.size()), string_(string.data()) {}
  template <std::integral Integer>
  Piece(Integer number) noexcept
      : size_(static_cast<Integer>(-1) < Integer{} ? integer : natural),
        bits_(static_cast<unsigned long long>(number)) {}
  Piece(double number) noexcept : size_(real), real_(number) {}
  Piece(const void* place) noexcept
      : size_(address), bits_(reinterpret_cast<std::uintptr_t>(place)) {}

  void append_to(std::string& message) const;

 private:
  /// Sizes that no string has, which stand for the other kinds.
  enum : std::size_t { terminated = ~std::size_t{0} - 4, integer, natural, real, address };

  std::size_t size_;
  union {  // NOLINTBEGIN(readability-identifier-naming): these are private members.
    const char* string_;
    unsigned long long bits_;
    double real_;
  };  // NOLINTEND(readability-identifier-naming)
};

using Pieces = std::initializer_list<Piece>;

/// Joins `pieces`: `text({"block of ", threads, " threads"})`.
std::string text(Pieces pieces);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/text.ipp>
#endif

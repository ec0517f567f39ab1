#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <culvert/kernel/detail/image/image_limit.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Whether `size` bytes at `offset` lie inside `bytes`. Cannot overflow.
constexpr bool holds(std::string_view bytes, std::uint64_t offset, std::uint64_t size) {
  return offset <= bytes.size() && size <= bytes.size() - offset;
}

/// The little-endian field of `size` bytes at `offset`, or 0 if it lies outside.
constexpr std::uint64_t read_field(std::string_view bytes, std::uint64_t offset, unsigned size) {
  std::uint64_t value = 0;
  if (!holds(bytes, offset, size)) return value;
  for (unsigned i = size; i > 0; --i)
    value = (value << 8U) | static_cast<unsigned char>(bytes[offset + i - 1]);
  return value;
}

/// Says how `part` overruns `bytes`. Empty if it does not.
inline std::string overrun(std::string_view part, std::string_view bytes, std::uint64_t offset,
                           std::uint64_t size) {
  if (holds(bytes, offset, size)) return {};
  return std::string(part) + " needs " + std::to_string(size) + " bytes at offset " +
         std::to_string(offset) + ", but only " + std::to_string(bytes.size()) + " bytes are there";
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

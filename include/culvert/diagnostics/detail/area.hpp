#pragma once

#include <culvert/core/detail/config.hpp>

#include <cstdint>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail::monitoring {

/// The bytes from `begin` to `end` or, with a `pitch`, only the first `width` of each row.
struct Area {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::uint64_t pitch = 0;
  std::uint64_t width = 0;

  /// `bytes` reach from the first row's start to the last row's end.
  static Area of(std::uint64_t start, std::uint64_t bytes, std::uint64_t pitch = 0) noexcept {
    if (pitch == 0 || bytes <= pitch || bytes % pitch == 0) return {start, start + bytes};
    return {start, start + bytes, pitch, bytes % pitch};
  }

  /// How many of its bytes lie below `address`, which is from `begin` to `end`.
  [[nodiscard]] std::uint64_t bytes_below(std::uint64_t address) const noexcept {
    const std::uint64_t offset = address - begin;
    if (pitch == 0) return offset;
    return offset / pitch * width + (offset % pitch < width ? offset % pitch : width);
  }

  /// The address of its byte number `index`.
  [[nodiscard]] std::uint64_t address_of_byte(std::uint64_t index) const noexcept {
    return begin + (pitch == 0 ? index : index / width * pitch + index % width);
  }

  bool operator==(const Area&) const = default;
};

/// What two areas share: `bytes` bytes, of which `first` and `last` are the outermost.
struct Overlap {
  std::uint64_t bytes = 0;
  std::uint64_t first = 0;
  std::uint64_t last = 0;
};

inline Overlap overlap_of(const Area& a, const Area& b) noexcept {
  const std::uint64_t low = a.begin > b.begin ? a.begin : b.begin;
  const std::uint64_t high = a.end < b.end ? a.end : b.end;
  if (low >= high) return {};
  if (a.pitch != 0 && a.pitch == b.pitch) {  // Tiles of one image, in other columns.
    const std::uint64_t apart = (b.begin % a.pitch + a.pitch - a.begin % a.pitch) % a.pitch;
    if (apart >= a.width && apart + b.width <= a.pitch) return {};
  }
  // Walk the one with the fewer rows.
  const bool swapped = a.pitch != 0 && (b.pitch == 0 || b.pitch > a.pitch);
  const Area& rows = swapped ? b : a;
  const Area& other = swapped ? a : b;
  const std::uint64_t width = rows.pitch != 0 ? rows.width : rows.end - rows.begin;
  const std::uint64_t step = rows.pitch != 0 ? rows.pitch : width;
  Overlap shared;
  for (std::uint64_t row = low - (low - rows.begin) % step; row < high; row += step) {
    if (row + width <= low) continue;
    const std::uint64_t from = other.bytes_below(row > low ? row : low);
    const std::uint64_t to = other.bytes_below(row + width < high ? row + width : high);
    if (from == to) continue;
    if (shared.bytes == 0) shared.first = other.address_of_byte(from);
    shared.last = other.address_of_byte(to - 1);
    shared.bytes += to - from;
  }
  return shared;
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail::monitoring

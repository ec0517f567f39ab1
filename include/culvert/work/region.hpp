#pragma once

// The bytes that work touches, and the one test of whether two pieces share any. Calls no CUDA.

#include <culvert/lifetime/use.hpp>

#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// A range, rows or a box, read or written. The gaps between rows and slices are not part of it.
///
/// As in a `Use`, the length of a slice and of a row is what the pitches leave over at the end. So
/// making one takes no division.
struct Region {
  static constexpr std::uint64_t last_address = ~std::uint64_t{0};

  /// A range that would pass `last_address` stops there.
  static constexpr Region range(std::uint64_t start, std::uint64_t bytes,
                                bool is_written = false) noexcept {
    return {start, start + bytes < start ? last_address : start + bytes, 0, 0, is_written};
  }

  /// Empty if `use` only keeps its memory alive.
  static Region of(const Use& use) noexcept {
    const std::uint64_t start = address_of(use.data);
    Region region =
        range(start, use.access != Access::keep ? use.bytes : 0, use.access == Access::write);
    if (region.end == last_address) return region;  // Cut short, so its end is not that of a row.
    region.pitch = use.pitch;
    region.slice_pitch = use.slice_pitch;
    return region;
  }

  /// `slices` slices of `rows` rows of `width` bytes. Rows or slices that run into each other count
  /// as one range, and so does a box too large for the address space.
  static Region box(const void* data, Access access, std::size_t width, std::size_t rows,
                    std::size_t pitch, std::size_t slices = 1,
                    std::size_t slice_pitch = 0) noexcept;

  [[nodiscard]] constexpr bool empty() const noexcept { return begin == end; }
  /// Whether it has no pitch. One that has may still be without gaps.
  [[nodiscard]] constexpr bool is_range() const noexcept { return (pitch | slice_pitch) == 0; }

  bool operator==(const Region&) const = default;

  std::uint64_t begin = 0;
  std::uint64_t end = 0;          ///< Just past the last row of the last slice.
  std::uint64_t pitch = 0;        ///< Zero if a slice is one row.
  std::uint64_t slice_pitch = 0;  ///< Zero if there is one slice.
  bool writes = false;
};

/// `overlaps`, for regions that are not empty.
bool rows_meet(const Region& a, const Region& b) noexcept;

/// Whether they share a byte, whoever writes it.
///
/// It takes constant time if one is a range or their pitches are equal, and logarithmic time for
/// any other rows. Boxes of differing pitches take that for each slice within the other's extent,
/// or for each pair of their rows in one slice, whichever are fewer.
inline bool overlaps(const Region& a, const Region& b) noexcept {
  if (a.end <= b.begin || b.end <= a.begin || a.empty() || b.empty()) return false;
  return (a.is_range() && b.is_range()) || rows_meet(a, b);
}

/// What two regions share: `bytes` bytes, of which `first` and `last` are the outermost.
struct SharedBytes {
  std::uint64_t bytes = 0;
  std::uint64_t first = 0;
  std::uint64_t last = 0;
};

/// For messages. It walks the rows of the one that has fewer, so ask `overlaps` first.
SharedBytes shared_bytes(const Region& a, const Region& b) noexcept;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/work/region.ipp>
#endif

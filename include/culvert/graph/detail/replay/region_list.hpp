#pragma once

#include <culvert/graph/detail/replay/flat_list.hpp>
#include <culvert/work/region.hpp>

#include <span>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The regions of a round, which are noted and compared every time. Most are ranges, so pitches are
/// kept apart, and only where there are any.
class RegionList {
 public:
  /// Leaves out those that only keep their memory alive.
  CULVERT_DETAIL_HOT void append(std::span<const Use> uses) {
    Extent* next = extents_.room_for(uses.size());
    for (const Use& use : uses) {
      if (use.access == Access::keep) continue;
      if ((use.pitch | use.slice_pitch) != 0) [[unlikely]]
        pitches_.append(next - extents_.begin(), use.pitch, use.slice_pitch);
      *next++ = {address_of(use.data), use.bytes, static_cast<std::uint64_t>(use.access)};
    }
    extents_.end_at(next);
  }

  void clear() noexcept {
    extents_.clear();
    pitches_.clear();
  }
  [[nodiscard]] std::size_t size() const noexcept { return extents_.size(); }
  bool operator==(const RegionList&) const = default;

  [[nodiscard]] List<Region> regions() const {
    List<Region> all;
    const std::uint64_t* pitched = pitches_.begin();
    for (const Extent& extent : extents_) {
      Use use{to_pointer(extent.begin), extent.bytes, static_cast<Access>(extent.access)};
      if (pitched != pitches_.end() && pitched[0] == all.size()) {
        use.pitch = pitched[1];
        use.slice_pitch = pitched[2];
        pitched += 3;
      }
      all.push_back(Region::of(use));
    }
    return all;
  }

 private:
  struct Extent {
    std::uint64_t begin;
    std::uint64_t bytes;
    std::uint64_t access;  ///< A whole word, so that there is no padding to compare.
  };

  FlatList<Extent> extents_;
  FlatList<std::uint64_t> pitches_;  ///< An index into `extents_` and its two pitches, in turn.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

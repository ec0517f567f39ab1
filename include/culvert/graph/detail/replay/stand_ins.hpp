#pragma once

// Lets the planner, which knows only ranges, tell interleaved rows apart. Calls no CUDA.

#include <culvert/core/detail/list.hpp>
#include <culvert/work/region.hpp>

#include <cstdlib>
#include <span>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Gives ranges that conflict exactly as the regions of a round do.
///
/// Regions whose extents are linked form a cluster. Usually each one's extent will do. But if some
/// in a cluster interleave, each gets one byte to stand for it. To touch a region is then to read
/// the bytes of all that it overlaps, and a write also writes its own.
///
/// The cost stays linear: beyond the limits below, some regions conflict that need not.
class StandIns {
 public:
  explicit StandIns(std::span<const Region> regions) {
    bool has_rows = false;
    for (const Region& region : regions) has_rows |= !region.is_range();
    if (!has_rows) return;
    List<Region> sorted{regions.data(), regions.data() + regions.size()};
    std::qsort(sorted.data(), sorted.size(), sizeof(Region), &compare);
    for (const Region& region : sorted) {
      if (!region.empty() && (regions_.empty() || compare(&region, &regions_.back()) != 0))
        regions_.push_back(region);
    }
    entries_.resize(regions_.size());
    for (std::size_t first = 0, last = 0; first != regions_.size(); first = last) {
      const std::uint64_t begin = regions_[first].begin;
      std::uint64_t end = regions_[first].end;
      for (; last != regions_.size() && regions_[last].begin < end; ++last) {
        entries_[last].byte = begin + (last - first);  // No other cluster has these addresses.
        if (end < regions_[last].end) end = regions_[last].end;
      }
      if (last - first <= end - begin && link(first, last)) continue;
      for (std::size_t i = first; i != last; ++i) entries_[i].reads.clear();
    }
  }

  /// Appends the ranges for `region`, which the constructor was given.
  void translate(const Region& region, List<Region>& ranges) const {
    if (region.empty()) return;
    const Entry* const entry = regions_.empty() ? nullptr : &entry_of(region);
    if (entry == nullptr || entry->reads.empty()) {
      ranges.push_back(region);
      return;
    }
    if (region.writes) ranges.push_back(Region::range(entry->byte, 1, true));
    for (const Region& range : entry->reads) ranges.push_back(range);
  }

 private:
  static constexpr std::uint64_t pairs_per_region = 128;
  static constexpr std::size_t most_reads = 16;

  struct Entry {
    /// Bytes come in rising order.
    void read(std::uint64_t at) {
      if (reads.empty() || (reads.back().end != at && reads.size() != most_reads))
        reads.push_back(Region::range(at, 1));
      reads.back().end = at + 1;
    }

    std::uint64_t byte = 0;
    List<Region> reads;  ///< Empty if its extent will do.
  };

  /// Orders regions by address. A read and a write of the same bytes are equal. It is for `qsort`,
  /// which costs far less to compile than a `std::map` or `std::sort`.
  static int compare(const void* left, const void* right) noexcept {
    const Region& a = *static_cast<const Region*>(left);
    const Region& b = *static_cast<const Region*>(right);
    if (a.begin != b.begin) return a.begin < b.begin ? -1 : 1;
    if (a.end != b.end) return a.end < b.end ? -1 : 1;
    if (a.pitch != b.pitch) return a.pitch < b.pitch ? -1 : 1;
    return a.slice_pitch < b.slice_pitch ? -1 : a.slice_pitch != b.slice_pitch ? 1 : 0;
  }

  [[nodiscard]] const Entry& entry_of(const Region& region) const noexcept {
    const void* const found =
        std::bsearch(&region, regions_.data(), regions_.size(), sizeof(Region), &compare);
    return entries_[static_cast<std::size_t>(static_cast<const Region*>(found) - regions_.data())];
  }

  /// Fills in the reads of a cluster. False if none interleave, or there are too many pairs.
  bool link(std::size_t first, std::size_t last) {
    std::uint64_t pairs = pairs_per_region * (last - first);
    bool interleaves = false;
    for (std::size_t a = first; a != last; ++a) {
      entries_[a].read(entries_[a].byte);
      for (std::size_t b = a + 1; b != last && regions_[b].begin < regions_[a].end; ++b) {
        if (pairs-- == 0) return false;
        if (overlaps(regions_[a], regions_[b])) {
          entries_[a].read(entries_[b].byte);
          entries_[b].read(entries_[a].byte);
        } else {
          interleaves = true;
        }
      }
    }
    return interleaves;
  }

  List<Region> regions_;  ///< Each once, by address. Empty if all are ranges.
  List<Entry> entries_;   ///< One for each of those.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

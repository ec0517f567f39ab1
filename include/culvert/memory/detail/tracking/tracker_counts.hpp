#pragma once

#include <culvert/memory/memory_counters.hpp>

#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The counters of one kind. One lock covers all, so that every reading adds up.
class alignas(64) Account {
 public:
  void note_allocation(std::size_t bytes) noexcept {
    const std::scoped_lock lock{mutex_};
    counters_.total_alloc += bytes;
    counters_.current += bytes;
    if (counters_.current > recent_peak_) recent_peak_ = counters_.current;
    if (counters_.current > counters_.peak) counters_.peak = counters_.current;
  }
  void note_free(std::size_t bytes) noexcept {
    const std::scoped_lock lock{mutex_};
    counters_.total_freed += bytes;
    counters_.current -= bytes;
  }

  MemoryCounters read() noexcept {
    const std::scoped_lock lock{mutex_};
    return counters_;
  }
  /// Like `read`, but the peak is that since the previous sample.
  MemoryCounters sample() noexcept {
    const std::scoped_lock lock{mutex_};
    MemoryCounters sampled = counters_;
    sampled.peak = recent_peak_;
    recent_peak_ = counters_.current;
    return sampled;
  }

 private:
  std::mutex mutex_;
  MemoryCounters counters_;
  std::uint64_t recent_peak_ = 0;
};

/// One tracker's counters. The buffers that it counted keep it alive.
struct TrackerCounts {
  static constexpr int no_device = -1;

  Account& operator[](TrackedKind kind) noexcept { return accounts[static_cast<int>(kind)]; }

  Account accounts[tracked_kinds];
  int device = no_device;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

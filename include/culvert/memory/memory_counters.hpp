#pragma once

#include <culvert/core/detail/text.hpp>
#include <culvert/core/print.hpp>

#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// What a `MemoryTracker` counts an allocation under. Each belongs to exactly one.
enum class TrackedKind : unsigned char {
  host,             ///< From the default resource for `MemoryKind::host`.
  pinned,           ///< From the default resource for `MemoryKind::pinned`.
  managed,          ///< From the default resource for `MemoryKind::managed`.
  device,           ///< From the default resource for `MemoryKind::device`.
  workspace,        ///< From `Resources::workspace`.
  large_workspace,  ///< From `Resources::large_workspace`.
};

/// The bytes of one kind, as they were asked for, since tracking began.
struct MemoryCounters {
  std::uint64_t current = 0;      ///< Allocated and not yet freed.
  std::uint64_t peak = 0;         ///< The most that `current` has been.
  std::uint64_t total_alloc = 0;  ///< All allocations.
  std::uint64_t total_freed = 0;  ///< All frees.

  /// Compares all four.
  friend bool operator==(const MemoryCounters&, const MemoryCounters&) = default;
};

namespace detail {

/// By `TrackedKind`. The names and their order are part of the CSV format.
inline constexpr const char* tracked_kind_names[] = {"host",   "pinned",    "managed",
                                                     "device", "workspace", "large_workspace"};
constexpr std::size_t tracked_kinds = std::size(tracked_kind_names);

}  // namespace detail

/// @cond
inline std::string culvert_describe(TrackedKind kind) {
  return detail::tracked_kind_names[static_cast<int>(kind)];
}
inline std::string culvert_describe(const MemoryCounters& counters) {
  return detail::text({"MemoryCounters(", counters.current, " bytes now, ", counters.peak,
                       " at the peak, ", counters.total_alloc, " allocated, ", counters.total_freed,
                       " freed)"});
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

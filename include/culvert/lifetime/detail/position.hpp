#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/lifetime/detail/fence.hpp>

#include <cstdint>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Counts the work that Culvert has enqueued on one stream.
using Tick = std::uint64_t;

/// A place in the work of one stream.
struct Position {
  /// Whether the work before it has finished, or never will. May ask the driver.
  [[nodiscard]] bool is_passed() const noexcept { return !fence || fence->is_done(); }
  /// Blocks until then.
  void await() const noexcept {
    for (const Deadline unending; !is_passed();) unending.pause();
  }
  /// Whether all work that is before `other` is known to be before this too.
  [[nodiscard]] bool covers(const Position& other) const noexcept {
    return stream == other.stream && tick >= other.tick;
  }

  std::uint64_t stream = 0;  ///< Whose count `tick` is. Unlike a handle, it is never reused.
  Tick tick = 0;
  Ref<Fence> fence{};  ///< Recorded after that work. Null if that is known to be done.
};

/// The latest position of each of some streams.
class Positions {
 public:
  /// True if its stream had none.
  CULVERT_DETAIL_OUT_OF_LINE bool note(Position position) {
    for (Position& known : latest_) {
      if (known.stream != position.stream) continue;
      if (!known.covers(position)) known = std::move(position);
      return false;
    }
    if (position.fence) latest_.push_back(std::move(position));
    return true;
  }
  /// Forgets those that are passed, which asks about each but that of `spared`. True if none is
  /// left.
  CULVERT_DETAIL_OUT_OF_LINE bool prune(std::uint64_t spared = 0) noexcept {
    latest_.erase_if(
        [spared](const Position& known) { return known.stream != spared && known.is_passed(); });
    return latest_.empty();
  }
  void clear() noexcept { latest_.clear(); }

  [[nodiscard]] bool empty() const noexcept { return latest_.empty(); }

  [[nodiscard]] const Position* begin() const noexcept { return latest_.begin(); }
  [[nodiscard]] const Position* end() const noexcept { return latest_.end(); }

 private:
  List<Position> latest_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

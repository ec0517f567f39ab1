#pragma once

// How far a stream has come, and the releases that wait for it, in its order.

#include <culvert/core/detail/queue.hpp>
#include <culvert/lifetime/detail/block.hpp>
#include <culvert/lifetime/detail/position.hpp>

#include <atomic>
#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// A block that must outlast one stream's work up to a position.
struct Wait {
  Block* block;
  Position until;
  /// Raw work that no fence follows may use the block too. Quick sweeps therefore skip it, so that
  /// a later call on the stream can free it in stream order.
  bool awaits_raw_work = false;
  Wait* next = nullptr;
};

/// Separate from its lane, so that a waiting release does not keep the stream alive.
struct Clock final : Counted {
  void drop() noexcept {
    if (drop_was_last()) delete this;
  }

  [[nodiscard]] bool is_idle() const noexcept { return done >= issued; }

  /// Notes that the host has synchronized with the work up to `tick`.
  void reach(Tick tick) noexcept {
    for (Tick known = done; known < tick && !done.compare_exchange_weak(known, tick);) {
    }
  }

  std::atomic<Tick> issued{0};  ///< Raised after the work is enqueued.
  std::atomic<Tick> done{0};
  std::atomic<bool> listed{false};  ///< In `Parked::clocks`. True whenever a queue is not empty.

  // Under `Parked::mutex`:
  Queue<Wait> waits;
  /// Memory that only this stream used, which a call on the stream can free in its order.
  Queue<Wait> returns;
  Clock* next = nullptr;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

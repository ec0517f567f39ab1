#pragma once

// How far a stream has come, and the releases that wait for it, in its order.

#include <culvert/core/detail/queue.hpp>
#include <culvert/lifetime/detail/block.hpp>
#include <culvert/lifetime/detail/position.hpp>

#include <atomic>
#include <cstdint>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// A block that must outlast one stream's work up to a position.
struct Wait {
  Block* block;
  /// Without a fence the wait is *unfenced*: raw work may use the block, and nothing has been
  /// recorded behind that yet. A later call on the stream, or a barrier, ends that.
  Position until;
  std::size_t bytes = 0;    ///< What it counts for while it is unfenced.
  bool is_joined = false;   ///< The block's heir waits for it: see `free_joined`.
  Block* riders = nullptr;  ///< Others that wait for nothing else: see `share_wait`.
  Wait* next = nullptr;
};

/// What some unfenced waits count for. Each green context has one for its borrowed streams.
struct HeldBack {
  static constexpr char part[] = "HeldBack";
  static constexpr std::size_t most = std::size_t{512} << 20;
  static constexpr std::size_t least_for_one = most / 16384;

  /// For all other streams.
  static HeldBack& usual() noexcept { return process_part<HeldBack>(); }
  /// Pinned memory counts apart, so that it makes no other kind of allocation wait.
  static HeldBack& pinned() noexcept;

  std::atomic<std::size_t> bytes{0};
  std::atomic<std::size_t> waits{0};
  std::atomic<bool> is_passing{false};  ///< A thread is making a barrier for its sake.
};

struct HeldBackPinned : HeldBack {
  static constexpr char part[] = "HeldBackPinned";
};

inline HeldBack& HeldBack::pinned() noexcept { return process_part<HeldBackPinned>(); }

/// Separate from its lane, so that a waiting release does not keep the stream alive.
struct Clock final : Counted {
  Clock(Context& home, HeldBack* counted_in) noexcept
      : context(home.base()),
        green(home.parent != nullptr ? &home : nullptr),
        held_back(counted_in) {}

  void drop() noexcept {
    if (drop_was_last()) delete this;
  }

  [[nodiscard]] bool is_idle() const noexcept { return done >= issued; }

  /// A tick that only what begins after this call can reach, so it is behind all raw work so far.
  [[nodiscard]] Tick next_tick() const noexcept { return issued + 1; }

  /// Notes that the host has synchronized with the work up to `tick`.
  void reach(Tick tick) noexcept {
    for (Tick known = done; known < tick && !done.compare_exchange_weak(known, tick);) {
    }
  }

  /// Notes that the lane with the serial `later` now waits for this stream's work up to `tick`.
  void note_join(std::uint64_t later, Tick tick) noexcept {
    const std::scoped_lock lock{join_mutex};
    joined.stream = later;
    joined.tick = tick;
  }

  /// Whether all its work so far is ahead of what that lane is given next.
  [[nodiscard]] bool is_joined_by(std::uint64_t later) noexcept {
    const std::scoped_lock lock{join_mutex};
    return joined.stream == later && joined.tick >= issued;
  }

  Context& context;
  // Changed under `Parked::mutex`, once that context is gone:
  std::atomic<Context*> green;  ///< Its stream's context, if that is a green one.
  HeldBack* held_back;          ///< Null if no barrier is made for its sake.
  bool spans_gpus = false;  ///< It stands for streams of other GPUs too. Set before it is shared.
  std::atomic<Tick> issued{0};  ///< Raised after the work is enqueued.
  std::atomic<Tick> done{0};
  std::atomic<bool> listed{false};  ///< In `Parked::clocks`. True whenever a queue is not empty.

  std::atomic<bool> has_unfenced{false};
  std::atomic<bool> is_ended{false};  ///< Its stream takes no more work.

  std::mutex join_mutex;
  Position joined;  ///< The tick is this clock's, and the stream the one that waits for it.

  // Under `Parked::mutex`:
  Queue<Wait> waits;
  /// Memory that only this stream used, which a call on the stream can free in its order.
  Queue<Wait> returns;
  Queue<Wait> unfenced_waits;
  Queue<Wait> unfenced_returns;
  Clock* next = nullptr;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

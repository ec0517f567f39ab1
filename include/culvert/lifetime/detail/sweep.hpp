#pragma once

// Finishes parked releases. There is no thread for this: ordinary calls do a little each. All of
// these run users' destructors, so the caller holds no lock, or else has `PostponedReleases`.

#include <culvert/core/detail/function_ref.hpp>
#include <culvert/lifetime/detail/clock.hpp>

#include <cstddef>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

enum class Sweep : unsigned char {
  quick,       ///< A call's share: looks at a few streams, and makes a few releases.
  unqueued,    ///< Tries all that waits for no stream, such as an abandoned capture.
  full,        ///< Tries all that was parked when it began, and never waits.
  blocking,    ///< Also makes the releases that block. For calls that block anyway.
  everything,  ///< Also those that ruin captures. Not while a raw capture may be running.
};

void sweep(Sweep depth) noexcept;

CULVERT_DETAIL_LOCAL inline constinit thread_local unsigned calls_of_this_thread = 0;
CULVERT_DETAIL_LOCAL inline constinit thread_local unsigned allocations_of_this_thread = 0;

CULVERT_DETAIL_HOT bool has_parked() noexcept {
  return hot_process_part<Lifetimes>().parked.load(std::memory_order_relaxed) != 0;
}

/// For calls too cheap to pay for a sweep each.
CULVERT_DETAIL_HOT void sweep_sometimes(unsigned period = 64) noexcept {
  if (has_parked() && ++calls_of_this_thread % period == 0) sweep(Sweep::quick);
}

/// For an allocation from a cache, which is cheaper still. While its sweeps release nothing it
/// makes ever fewer, or threads would wait for each other.
inline void sweep_for_allocation() noexcept {
  constexpr unsigned most_doublings = 10;
  Lifetimes& state = hot_process_part<Lifetimes>();
  const std::size_t before = state.parked.load(std::memory_order_relaxed);
  if (before == 0) return;
  unsigned doublings = state.idle_sweeps.load(std::memory_order_relaxed);
  if ((++allocations_of_this_thread & ((8U << doublings) - 1)) != 0) return;
  // Before the sweep, so that the other threads skip theirs.
  if (doublings < most_doublings &&
      !state.idle_sweeps.compare_exchange_strong(doublings, doublings + 2))
    return;
  sweep(Sweep::quick);
  if (state.parked != before) state.idle_sweeps.store(0, std::memory_order_relaxed);
}

/// Sweeps at `depth` if too many blocking releases are parked. Call it before making another object
/// whose release blocks.
void sweep_if_crowded(Sweep depth = Sweep::blocking) noexcept;

inline constexpr std::size_t unbounded = ~std::size_t{0};

/// Ends up to `most` of the waits that `clock` has now, as far as its stream has passed them.
/// Returns how many.
std::size_t drain(Clock& clock, std::size_t most, Sweep depth = Sweep::quick) noexcept;

/// Queues `wait` on `clock`. Its block is being polled. Releases nothing.
void queue(Clock& clock, Wait wait, bool returnable) noexcept;

/// Has `block`, which has no reference and must only outlast the raw work so far, ride on the last
/// unfenced wait of `clock`, if that will do. When that ends, its `recycle` gets it again. This is
/// much cheaper than a wait of its own, which would count for `bytes`.
bool share_wait(Clock& clock, Block& block, std::size_t bytes) noexcept;

/// Takes the first of the clock's `returns`, for the caller to `release`. Null if there is none.
Block* take_return(Clock& clock) noexcept;

/// Visits the `waits` of `clock` up to `tick`, under `Parked::mutex`. Visits none where this thread
/// may make no release.
void each_wait_until(Clock& clock, Tick tick, FunctionRef<void(Wait&)> visit) noexcept;

/// Has the unfenced waits of `clock` that `last` is behind wait for that.
void fence_raw_work(Clock& clock, const Position& last) noexcept;

/// Whether an owner of `block` may `release()` its handle.
Result<void> check_sole_owner(const Block* block, const char* what, const Call& call);

struct ParkedTotals {
  std::size_t waiting = 0;  ///< Releases that only wait for a fence or for a capture.
  std::size_t waiting_bytes = 0;
  std::size_t blocking_bytes = 0;  ///< What only a barrier or a blocking call gives back.
  bool awaits_green = false;       ///< Some of that waits for raw work in a green context.
};
ParkedTotals parked_totals() noexcept;

/// CUDA destroys a graph's user objects shortly after the graph, and offers no way to wait for it.
void await_user_objects() noexcept;

/// The releases that were parked when the backlog was made, and those that they lead to.
class Backlog {
 public:
  Backlog() noexcept;
  ~Backlog();
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;

  /// How many are left, without those that need a deeper sweep than `depth`.
  [[nodiscard]] std::size_t left(Sweep depth) const noexcept;
  /// Whether some need `await_raw_work`.
  [[nodiscard]] bool awaits_raw_work() const noexcept;

 private:
  friend struct Parked;

  std::uint64_t last_ticket_;
  std::size_t left_;
  Backlog* next_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/sweep.ipp>
#endif

#pragma once

// Finishes parked releases. There is no thread for this: ordinary calls do a little each. All of
// these run users' destructors, so the caller holds no lock, or else has `PostponedReleases`.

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

CULVERT_DETAIL_LOCAL inline constinit thread_local unsigned char calls_of_this_thread = 0;

/// For calls too cheap to pay for a sweep each.
CULVERT_DETAIL_HOT void sweep_sometimes(unsigned period = 64) noexcept {
  if (hot_process_part<Lifetimes>().parked.load(std::memory_order_relaxed) != 0 &&
      ++calls_of_this_thread % period == 0) {
    sweep(Sweep::quick);
  }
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

/// Takes the first of the clock's `returns`, for the caller to `release`. Null if there is none.
Block* take_return(Clock& clock) noexcept;

/// Makes each `Wait::awaits_raw_work` of `clock` an ordinary wait for `last`, which is behind all
/// its work.
void fence_raw_work(Clock& clock, const Position& last) noexcept;

/// Whether an owner of `block` may `release()` its handle.
Result<void> check_sole_owner(const Block* block, const char* what, const Call& call);

/// The parked releases that only wait for the GPU or for a capture.
std::size_t waiting_releases() noexcept;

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

#pragma once

#include <culvert/lifetime/detail/barrier.hpp>
#include <culvert/lifetime/detail/sweep.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Every parked block is in the queues of some clocks, in one of the queues here, or with the
/// thread that is releasing it.
struct Parked {
  static constexpr char part[] = "Parked";

  /// Gives `block` the ticket of the release that led to it, or else the newest. Needs `mutex`.
  void enroll(Block& block, std::uint64_t inherited) noexcept {
    block.ticket = inherited != 0 ? inherited : ++last_ticket;
    count(block.ticket, 1);
    lifetimes().idle_sweeps.store(0, std::memory_order_relaxed);
  }

  /// Needs `mutex`.
  void count(std::uint64_t ticket, int change) noexcept {
    enrolled += static_cast<std::size_t>(change);
    for (Backlog* backlog = backlogs; backlog != nullptr; backlog = backlog->next_) {
      if (ticket <= backlog->last_ticket_) backlog->left_ += static_cast<std::size_t>(change);
    }
  }

  /// Moves what `park` left into `unqueued`, oldest first. Needs `mutex`.
  void take_new() noexcept {
    Block* oldest = nullptr;
    for (Block* block = lifetimes().newly_parked.exchange(nullptr); block != nullptr;) {
      oldest = std::exchange(block, std::exchange(block->next, oldest));
    }
    while (oldest != nullptr) {
      Block& block = *std::exchange(oldest, oldest->next);
      if (block.ticket == 0) enroll(block, 0);
      unqueued.push(block);
    }
  }

  /// Takes the first of `waits`, which is a queue of `clock`. Needs `mutex`.
  Wait* pop(Clock& clock, Queue<Wait>& waits) noexcept {
    Wait* const wait = waits.pop();
    if (wait->until.fence) return wait;
    if (clock.held_back != nullptr) {
      clock.held_back->bytes -= wait->bytes;
      --clock.held_back->waits;
    }
    --unfenced;
    clock.has_unfenced = clock.unfenced_waits.size() + clock.unfenced_returns.size() != 0;
    return wait;
  }

  /// Calls `visit(block, is_unfenced)` once for each block on a clock, where `is_unfenced` says
  /// that all of its waits are. Needs `mutex`.
  void each_queued(FunctionRef<void(Block&, bool)> visit) const noexcept {
    const auto walk = [&](Queue<Wait> Clock::* waits, bool visits) {
      for (const Clock* clock = clocks.first(); clock != nullptr; clock = clock->next) {
        for (const Wait* wait = (clock->*waits).first(); wait != nullptr; wait = wait->next) {
          if (!std::exchange(wait->block->is_visited, visits) && visits)
            visit(*wait->block, !wait->until.fence);
        }
      }
    };
    for (const bool visits : {true, false}) {
      walk(&Clock::waits, visits);
      walk(&Clock::returns, visits);
      walk(&Clock::unfenced_waits, visits);
      walk(&Clock::unfenced_returns, visits);
    }
  }

  std::mutex mutex;     ///< Never held across a CUDA call or a destructor.
  Queue<Clock> clocks;  ///< Those with waits, in the order of their turns. Holds a reference.
  Queue<Block> unqueued;
  Queue<Block> blocking;
  std::size_t blocking_bytes = 0;
  std::atomic<std::size_t> unfenced{0};  ///< Such waits. Changed under `mutex`.
  std::size_t owed = 0;  ///< Waits that quick sweeps must end to keep up with those added.
  std::size_t enrolled = 0;
  std::uint64_t last_ticket = 0;
  Backlog* backlogs = nullptr;
};

inline Parked& parked_blocks() noexcept { return process_part<Parked>(); }

inline bool may_release() noexcept { return !releasing().postponing && !in_callback(); }

inline bool may_sweep() noexcept {
  return !releasing().sweeping && !process().exiting && may_release();
}

/// Releases `block` if `worst` allows, or else parks it by what it waits for. True if it is gone.
CULVERT_DETAIL_OUT_OF_LINE inline bool advance(Block& block, Readiness worst) noexcept {
  Parked& parked = parked_blocks();
  for (Releasing& thread = releasing(); true;) {
    const std::uint64_t ticket = block.ticket;
    const std::uint64_t outer = thread.ticket;
    if (ticket != 0) thread.ticket = ticket;
    const Readiness readiness = try_release(block, worst);
    thread.ticket = outer;
    if (readiness == Readiness::ready && ticket == 0) return true;

    const std::scoped_lock lock{parked.mutex};
    if (readiness == Readiness::ready) {
      parked.count(ticket, -1);
      --lifetimes().parked;
      return true;
    }
    if (ticket == 0) {
      ++lifetimes().parked;
      parked.enroll(block, outer);
    }
    if (readiness == Readiness::queued) {
      if (--block.waits == 0) continue;
    } else if (readiness == Readiness::waiting) {
      parked.unqueued.push(block);
    } else {
      parked.blocking.push(block);
      parked.blocking_bytes += block.held_bytes;
    }
    return false;
  }
}

CULVERT_DETAIL_BODY void release(Block& block) noexcept {
  if (process().exiting.load(std::memory_order_relaxed)) return leak(block);
  if (!may_release()) return park(block);
  advance(block, Readiness::ready);
}

CULVERT_DETAIL_BODY void park(Block& block) noexcept {
  if (block.ticket == 0) ++lifetimes().parked;
  std::atomic<Block*>& newest = lifetimes().newly_parked;
  block.next = newest.load();
  while (!newest.compare_exchange_weak(block.next, &block)) {
  }
}

CULVERT_DETAIL_BODY void queue(Clock& clock, Wait wait, bool returnable) noexcept {
  ++wait.block->waits;
  Wait& queued = *new Wait{std::move(wait)};
  Parked& parked = parked_blocks();
  const std::scoped_lock lock{parked.mutex};
  if (queued.until.fence) {
    (returnable ? clock.returns : clock.waits).push(queued);
  } else {
    (returnable ? clock.unfenced_returns : clock.unfenced_waits).push(queued);
    clock.has_unfenced = true;
    ++parked.unfenced;
    releasing().has_held_back = true;
    if (queued.bytes < HeldBack::least_for_one) queued.bytes = HeldBack::least_for_one;
    if (clock.held_back != nullptr) {
      clock.held_back->bytes += queued.bytes;
      ++clock.held_back->waits;
    }
  }
  parked.owed += 2;
  if (clock.listed.exchange(true)) return;
  clock.retain();
  parked.clocks.push(clock);
}

CULVERT_DETAIL_BODY bool share_wait(Clock& clock, Block& block, std::size_t bytes) noexcept {
  if (process().exiting || !may_release()) return false;
  const std::scoped_lock lock{parked_blocks().mutex};
  Wait* const last = clock.unfenced_waits.last();
  if (last == nullptr || last->until.tick != clock.next_tick()) return false;
  block.next = std::exchange(last->riders, &block);
  last->block->held_bytes += block.held_bytes;
  last->bytes += bytes;
  clock.held_back->bytes += bytes;
  releasing().has_held_back = true;
  return true;
}

/// Takes the first of `waits` if its stream has passed it. Asks the driver once at most.
inline Wait* take_passed(Clock& clock, Queue<Wait>& waits, Sweep depth) noexcept {
  Ref<Fence> asked;
  for (std::mutex& mutex = parked_blocks().mutex; true;) {
    std::unique_lock lock{mutex};
    const Wait* const wait = waits.first();
    if (wait == nullptr) return nullptr;
    if (wait->until.tick <= clock.done) return parked_blocks().pop(clock, waits);
    if (!wait->until.fence) return nullptr;
    if (wait->until.fence->is_known_done()) {
      if (wait->until.fence->is_lost_to_fault()) {
        wait->block->faulted = true;
      } else {
        clock.reach(wait->until.tick);
      }
      return waits.pop();
    }
    if (asked && depth < Sweep::full) return nullptr;
    Ref<Fence> fence = wait->until.fence;
    lock.unlock();
    asked = std::move(fence);
    if (!asked->is_done()) return nullptr;
  }
}

inline std::size_t drain_clock(Clock& clock, std::size_t most, Sweep depth) noexcept {
  std::size_t ended = 0;
  for (Queue<Wait>* waits :
       {&clock.waits, &clock.returns, &clock.unfenced_waits, &clock.unfenced_returns}) {
    std::unique_lock lock{parked_blocks().mutex};
    std::size_t left = waits->size();
    lock.unlock();
    for (; left != 0 && ended != most; --left, ++ended) {
      Wait* const wait = take_passed(clock, *waits, depth);
      if (wait == nullptr) break;
      while (Block* const rider = wait->riders) {
        wait->riders = rider->next;
        if (!rider->recycle(*rider)) release(*rider);
      }
      Block& block = *wait->block;
      delete wait;
      if (--block.waits == 0) advance(block, Readiness::ready);
    }
  }
  return ended;
}

CULVERT_DETAIL_BODY std::size_t drain(Clock& clock, std::size_t most, Sweep depth) noexcept {
  if (!clock.listed || !may_sweep()) return 0;
  const Setting sweeping{releasing().sweeping, true};
  return drain_clock(clock, most, depth);
}

CULVERT_DETAIL_BODY Block* take_return(Clock& clock) noexcept {
  if (!clock.listed || !may_release()) return nullptr;
  std::unique_lock lock{parked_blocks().mutex};
  Queue<Wait>& returns = clock.returns.size() != 0 ? clock.returns : clock.unfenced_returns;
  Wait* const wait = returns.first();
  // A count above one means that the thread which queued the block is still polling it.
  if (wait == nullptr || wait->block->waits != 1) return nullptr;
  parked_blocks().pop(clock, returns);
  lock.unlock();
  Block* const block = wait->block;
  delete wait;
  return block;
}

CULVERT_DETAIL_BODY void each_wait_until(Clock& clock, Tick tick,
                                         FunctionRef<void(Wait&)> visit) noexcept {
  if (!clock.listed || !may_release()) return;
  const std::scoped_lock lock{parked_blocks().mutex};
  for (Wait* wait = clock.waits.first(); wait != nullptr && wait->until.tick <= tick;
       wait = wait->next)
    visit(*wait);
}

CULVERT_DETAIL_BODY void fence_raw_work(Clock& clock, const Position& last) noexcept {
  Parked& parked = parked_blocks();
  const std::scoped_lock lock{parked.mutex};
  const auto move = [&](Queue<Wait>& from, Queue<Wait>& to) {
    while (from.size() != 0 && from.first()->until.tick <= last.tick) {
      Wait& wait = *parked.pop(clock, from);
      wait.until = last;
      to.push(wait);
    }
  };
  move(clock.unfenced_waits, clock.waits);
  move(clock.unfenced_returns, clock.returns);
}

/// Gives the clocks their turns. Returns the number of waits that ended.
inline std::size_t sweep_clocks(Parked& parked, std::size_t most, Sweep depth) noexcept {
  std::size_t ended = 0;
  std::unique_lock lock{parked.mutex};
  // Other threads rotate the queue meanwhile, so first note which clocks to visit.
  Ref<Clock> few[16];
  std::size_t count = parked.clocks.size() < most ? parked.clocks.size() : most;
  if (depth == Sweep::quick && count > std::size(few)) count = std::size(few);
  Ref<Clock>* const turns = count > std::size(few) ? new Ref<Clock>[count] : few;
  for (std::size_t i = 0; i < count; ++i) {
    Clock& clock = *parked.clocks.pop();
    turns[i] = Ref<Clock>::adopt(&clock);
    clock.listed = clock.waits.size() + clock.returns.size() != 0 || clock.has_unfenced;
    if (!clock.listed) continue;
    clock.retain();
    parked.clocks.push(clock);
  }
  lock.unlock();
  for (std::size_t i = 0; i < count; ++i) {
    if (turns[i]->listed) ended += drain_clock(*turns[i], most - ended, depth);
  }
  if (turns != few) delete[] turns;
  return ended;
}

/// Tries up to `most` of `blocks`. Returns how many are gone.
inline std::size_t sweep_blocks(Parked& parked, Queue<Block>& blocks, std::size_t most,
                                Readiness worst) noexcept {
  std::size_t gone = 0;
  std::unique_lock lock{parked.mutex};
  parked.take_new();
  for (std::size_t left = blocks.size() < most ? blocks.size() : most; left != 0; --left) {
    Block* const block = blocks.pop();
    if (block == nullptr) break;
    if (&blocks == &parked.blocking) parked.blocking_bytes -= block->held_bytes;
    lock.unlock();
    gone += advance(*block, worst) ? 1U : 0U;
    lock.lock();
  }
  return gone;
}

CULVERT_DETAIL_BODY void sweep(Sweep depth) noexcept {
  // A full sweep also takes the empty clocks off the list, which lets their lanes go.
  if (depth < Sweep::full && lifetimes().parked.load(std::memory_order_relaxed) == 0) return;
  // Pinned memory waits for a barrier, whose maker sweeps.
  if (depth == Sweep::quick && lifetimes().parked == HeldBack::pinned().waits) return;
  if (!may_sweep()) return;
  const Setting sweeping{releasing().sweeping, true};
  Parked& parked = parked_blocks();
  const Setting thorough{releasing().is_thorough, depth >= Sweep::full};
  std::size_t most = unbounded;
  if (depth == Sweep::quick) {
    constexpr std::size_t least = 4;
    constexpr std::size_t most_owed = 60;
    const std::scoped_lock lock{parked.mutex};
    const std::size_t paid = parked.owed < most_owed ? parked.owed : most_owed;
    parked.owed = parked.clocks.size() != 0 ? parked.owed - paid : 0;
    most = least + paid;
  }

  // What one release drops may be parked in turn. The passes are limited, since other threads may
  // never stop parking.
  for (int passes = depth == Sweep::quick ? 1 : 4; passes != 0; --passes) {
    std::size_t progress = sweep_blocks(parked, parked.unqueued, most, Readiness::ready);
    if (depth != Sweep::unqueued) progress += sweep_clocks(parked, most, depth);
    if (depth >= Sweep::blocking) {
      progress +=
          sweep_blocks(parked, parked.blocking, most,
                       depth == Sweep::everything ? Readiness::synchronizing : Readiness::blocking);
    }
    if (progress == 0) break;
  }
}

CULVERT_DETAIL_BODY void sweep_if_crowded(Sweep depth) noexcept {
  constexpr std::size_t most_blocks = 256;
  constexpr std::size_t most_bytes = std::size_t{1} << 30;
  sweep(Sweep::quick);
  Parked& parked = parked_blocks();
  std::unique_lock lock{parked.mutex};
  const bool crowded = parked.blocking.size() > most_blocks || parked.blocking_bytes > most_bytes;
  const std::size_t excess =
      parked.blocking.size() / most_blocks + parked.blocking_bytes / most_bytes;
  lock.unlock();
  if (!crowded) return bound_raw_work();
  if (!may_sweep() || !await_known_work(excess)) return;
  if (depth != Sweep::everything || this_thread().newest_capture != nullptr) return sweep(depth);
  // Threads that capture without pause would never let a library's handle be destroyed.
  for (Context* context = newest_context(); context != nullptr; context = context->next)
    context->captures.hold_back();
  for (Context* context = newest_context(); context != nullptr; context = context->next)
    context->captures.await_users();
  sweep(depth);
  for (Context* context = newest_context(); context != nullptr; context = context->next)
    context->captures.stop_holding_back();
}

CULVERT_DETAIL_BODY Result<void> check_sole_owner(const Block* block, const char* what,
                                                  const Call& call) {
  if (block == nullptr) return call.moved_from(what);
  if (block->is_shared()) sweep(Sweep::full);
  if (!block->is_shared()) return {};
  return call.fail(
      cudaErrorIllegalState,
      {"the ", what, " is shared: another owner, a reference, a buffer or a graph still holds it"});
}

CULVERT_DETAIL_BODY ParkedTotals parked_totals() noexcept {
  Parked& parked = parked_blocks();
  const std::scoped_lock lock{parked.mutex};
  ParkedTotals totals{lifetimes().parked - parked.blocking.size(), 0, parked.blocking_bytes};
  parked.each_queued([&totals](Block& block, bool is_unfenced) {
    (is_unfenced ? totals.blocking_bytes : totals.waiting_bytes) += block.held_bytes;
    if (is_unfenced && block.ticket != 0) --totals.waiting;
  });
  for (const Clock* clock = parked.clocks.first(); clock != nullptr; clock = clock->next)
    totals.awaits_green = totals.awaits_green || (clock->has_unfenced && clock->green != nullptr);
  return totals;
}

CULVERT_DETAIL_BODY void await_user_objects() noexcept {
  for (std::size_t before = lifetimes().user_objects; before != 0;) {
    const Deadline grace{std::chrono::milliseconds{20}};
    while (lifetimes().user_objects >= before) {
      if (!grace.pause()) return;
    }
    before = lifetimes().user_objects;
  }
}

CULVERT_DETAIL_BODY Backlog::Backlog() noexcept {
  Parked& parked = parked_blocks();
  const std::scoped_lock lock{parked.mutex};
  parked.take_new();
  last_ticket_ = parked.last_ticket;
  left_ = parked.enrolled;
  next_ = std::exchange(parked.backlogs, this);
}

CULVERT_DETAIL_BODY Backlog::~Backlog() {
  Parked& parked = parked_blocks();
  const std::scoped_lock lock{parked.mutex};
  Backlog** link = &parked.backlogs;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
}

/// Needs the mutex.
inline std::size_t count_unfenced(const Parked& parked, std::uint64_t last_ticket) noexcept {
  std::size_t count = 0;
  if (parked.unfenced == 0) return count;
  parked.each_queued([&](Block& block, bool is_unfenced) {
    if (is_unfenced && block.ticket != 0 && block.ticket <= last_ticket) ++count;
  });
  return count;
}

CULVERT_DETAIL_BODY std::size_t Backlog::left(Sweep depth) const noexcept {
  Parked& parked = parked_blocks();
  const std::scoped_lock lock{parked.mutex};
  std::size_t count = left_;
  if (depth >= Sweep::blocking) return count;
  for (const Block* block = parked.blocking.first(); block != nullptr; block = block->next) {
    if (block->ticket <= last_ticket_) --count;
  }
  return count - count_unfenced(parked, last_ticket_);
}

CULVERT_DETAIL_BODY bool Backlog::awaits_raw_work() const noexcept {
  Parked& parked = parked_blocks();
  const std::scoped_lock lock{parked.mutex};
  return count_unfenced(parked, last_ticket_) != 0;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/lifetime/detail/owned_lane.hpp>
#include <culvert/lifetime/detail/tracked.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Tracked::~Tracked() {
  set_home(nullptr);
  History* const past = history_.load(std::memory_order_relaxed);
  if (past == nullptr) return;
  each_cell([this](std::atomic<Lane*>& cell) { vacate(cell, cell); });
  Cells* const lists[] = {past->cells.more, past->keepers.more};
  for (Cells* cells : lists) {
    while (cells != nullptr) delete std::exchange(cells, cells->more);
  }
  delete past;
}

CULVERT_DETAIL_BODY Ref<Lane> Tracked::vacate(const std::atomic<Lane*>& cell,
                                              Lane* lane) const noexcept {
  const History* const past = history_.load(std::memory_order_acquire);
  if (lane == nullptr || past == nullptr) return Ref<Lane>::adopt(lane);
  for (const Cells* cells = &past->keepers; cells != nullptr; cells = cells->more) {
    if (address_of(&cell) - address_of(cells->lanes) < sizeof cells->lanes) --lane->keepers;
  }
  return Ref<Lane>::adopt(lane);
}

CULVERT_DETAIL_BODY void Tracked::set_home(Lane* lane) noexcept {
  const Ref<Lane> old = Ref<Lane>::adopt(home());
  home_.store(Ref<Lane>{lane}.detach(), std::memory_order_relaxed);
}

CULVERT_DETAIL_BODY bool Tracked::has_met(const Lane& lane, Cells History::* list) const noexcept {
  const History* const past = history_.load(std::memory_order_acquire);
  for (const Cells* cells = past != nullptr ? &(past->*list) : nullptr; cells != nullptr;
       cells = cells->more) {
    for (const std::atomic<Lane*>& cell : cells->lanes) {
      if (cell == &lane) return true;
    }
  }
  return false;
}

CULVERT_DETAIL_BODY bool Tracked::used_only_at_home() const noexcept {
  bool others = false;
  each_cell([&](const std::atomic<Lane*>& cell) { others = others || cell != nullptr; });
  return !others;
}

CULVERT_DETAIL_BODY void Tracked::forget_joined_lanes() noexcept {
  each_cell([this](std::atomic<Lane*>& cell) {
    const Lane* const lane = cell;
    if (lane == nullptr) return;
    if (lane->clock->is_idle() || (home() != nullptr && lane->clock->is_joined_by(home()->serial)))
      vacate(cell, cell.exchange(nullptr));
  });
}

CULVERT_DETAIL_BODY Tracked::History& Tracked::history() {
  History* history = history_.load(std::memory_order_acquire);
  if (history != nullptr) return *history;
  auto* const made = new History;
  if (history_.compare_exchange_strong(history, made)) return *made;
  delete made;
  return *history;
}

CULVERT_DETAIL_BODY void Tracked::each_lane(FunctionRef<void(Lane&)> visit) {
  if (home() != nullptr) visit(*home());
  const std::scoped_lock lock{history().mutex};
  each_cell([&](const std::atomic<Lane*>& cell) {
    if (Lane* const lane = cell) visit(*lane);
  });
}

/// Stands for the streams of a context that Culvert does not know. Only a barrier moves it on.
struct UnknownStreams {
  static constexpr char part[] = "UnknownStreams";

  static Clock& clock_of(const Tracked& block) {
    Context& context = block.context->base();
    const bool is_pinned = block.residence == Residence::pinned;
    const bool is_managed = block.residence == Residence::managed;
    auto& own = context.parts.get<UnknownStreams>();
    std::atomic<Clock*>& known = is_pinned    ? own.for_pinned
                                 : is_managed ? own.for_managed
                                              : own.for_others;
    if (Clock* none = nullptr; known == nullptr) {
      auto* const made = new Clock{context, is_pinned ? &HeldBack::pinned() : &HeldBack::usual()};
      made->spans_gpus = is_pinned || is_managed;
      if (!known.compare_exchange_strong(none, made)) delete made;
    }
    return *known;
  }

  /// What a block counts for there. Pinned memory is scarcer, and slow to replace.
  static std::size_t weight_of(const Tracked& block) noexcept {
    if (block.residence != Residence::pinned) return block.held_bytes;
    return 2 * block.held_bytes + HeldBack::most / 4096;
  }

  std::atomic<Clock*> for_pinned{nullptr};
  std::atomic<Clock*> for_managed{nullptr};
  std::atomic<Clock*> for_others{nullptr};
};

CULVERT_DETAIL_BODY bool Tracked::share_barrier() noexcept {
  return share_wait(UnknownStreams::clock_of(*this), *this, UnknownStreams::weight_of(*this));
}

CULVERT_DETAIL_BODY Readiness Tracked::await_uses(bool returnable) noexcept {
  bool stalled = false;
  const auto trade = [&](std::atomic<Lane*>& cell) {
    Lane* const lane = cell;
    if (lane == nullptr) return;
    if (lane->hold(*this, returnable, &cell == &home_ ? raw_until : 0)) {
      cell = nullptr;
      vacate(cell, lane);
    } else {
      stalled = true;
    }
  };
  each_cell(trade);
  if (History* const past = history_.load(std::memory_order_acquire))
    past->unjoined = stalled ? 0 : waits - 1;
  trade(home_);

  if (has_unseen_users.exchange(false) && context != nullptr) {
    Clock& unknown = UnknownStreams::clock_of(*this);
    queue(unknown, {this, {0, unknown.next_tick()}, UnknownStreams::weight_of(*this)}, false);
  }
  if (waits > 1) return Readiness::queued;
  return stalled ? Readiness::waiting : Readiness::ready;
}

inline bool has_finished(Lane& lane) noexcept {
  Position last;
  return lane.clock->is_idle() || (lane.cover(last) && last.is_passed());
}

CULVERT_DETAIL_BODY std::size_t Tracked::evict_unused(List<Ref<Block>>& evicted) {
  std::size_t left = 0;
  each_cell([&](std::atomic<Lane*>& cell) {
    Lane* const lane = cell;
    if (lane == nullptr) return;
    if (lane->users == 0) {
      // Empty the cell, then reread `users`: a thread that still saw the cell is counted by then.
      cell = nullptr;
      if (lane->users == 0 && has_finished(*lane)) {
        evicted.push_back(vacate(cell, lane));
        return;
      }
      cell = lane;
    }
    ++left;
  });
  return left;
}

CULVERT_DETAIL_BODY bool Tracked::block_on_uses() noexcept {
  WatchedWait watched{{.block = this}, {"waiting for a buffer's uses", Location::current()}};
  Positions uses;
  bool covered = true;
  each_cell([&](std::atomic<Lane*>& cell) {
    Position last;
    if (cell == nullptr) return;
    if (!cell.load()->cover(last, this)) {
      covered = false;
      return;
    }
    uses.note(std::move(last));
    vacate(cell, cell.exchange(nullptr));
  });
  for (const Position& last : uses) last.await();
  watched.end(covered);
  return covered;
}

CULVERT_DETAIL_BODY void Tracked::forget_past() noexcept {
  is_index_watched = false;
  is_spare.store(true, std::memory_order_relaxed);
  ready_fence.reset();
  ticket = 0;

  if (History* const past = history_.load(std::memory_order_relaxed)) {
    past->heir = 0;
    past->scopes.clear();
    past->ordered_scopes.clear();
    has_table = false;
    past->table.reset();
    past->watched.reset();
  }
}

CULVERT_DETAIL_BODY CUresult Tracked::first_use_on(Lane& lane, CUstream stream,
                                                   Cells History::* list) {
  if (const CUresult status = record_ready_fences()) return status;
  for (const Ref<Fence>& fence : ready_fences()) {
    if (const CUresult status = fence->hold_back(stream)) return status;
  }
  remember(lane, list);
  return CUDA_SUCCESS;
}

/// Zero for an owned stream.
inline unsigned long long stream_id_of(Lane& lane) noexcept {
  return lane.owned() == nullptr ? static_cast<BorrowedLane&>(lane).id : 0;
}

CULVERT_DETAIL_BODY void Tracked::remember(Lane& lane, Cells History::* list) {
  List<Ref<Block>> evicted;  // Dropped after the lock.
  History& past = history();
  const std::scoped_lock lock{past.mutex};
  if (has_met(lane, list)) return;
  std::size_t count = 0;
  each_cell([&](const std::atomic<Lane*>& cell) { count += cell != nullptr ? 1U : 0U; });
  // Stream ids rise, so this stream is no younger than one that was evicted, yet is still in use.
  // Evicting such long-lived streams would only thrash, so make room instead.
  if (lane.owned() == nullptr && stream_id_of(lane) <= past.newest_evicted && past.room <= count)
    past.room = count + 1;
  if (count >= past.room) {
    const std::size_t left = evict_unused(evicted);
    if (past.room < 2 * left) past.room = 2 * left;
    for (const Ref<Block>& gone : evicted) {
      const unsigned long long id = stream_id_of(static_cast<Lane&>(*gone));
      if (id > past.newest_evicted) past.newest_evicted = id;
    }
  }
  lane.retain();
  if (list == &History::keepers) ++lane.keepers;
  for (Cells* cells = &(past.*list); true; cells = cells->more) {
    for (std::atomic<Lane*>& cell : cells->lanes) {
      if (cell != nullptr) continue;
      cell = &lane;
      return;
    }
    if (cells->more == nullptr) cells->more = new Cells;
  }
}

CULVERT_DETAIL_BODY void Proxy::leave_scope() noexcept {
  List<Ref<Block>> unneeded;  // Dropped after the lock.
  const std::scoped_lock lock{mutex};
  if (--scopes == 0) unneeded.swap(replaced);
}

CULVERT_DETAIL_BODY bool free_in_order(Lane& lane, CUstream stream, std::size_t most) noexcept {
  std::size_t count = 0;
  for (; count != most; ++count) {
    Block* const block = take_return(*lane.clock);
    if (block == nullptr) break;
    guard_thread_exit(stream);
    static_cast<Tracked*>(block)->returning_on = stream;
    static_cast<Tracked*>(block)->returning_in = lane.stream_context.handle;
    release(*block);
  }
  // Pools learn from the lane's fences that these frees are done.
  if (count != 0) lane.note_work(stream, true);
  return count != 0;
}

CULVERT_DETAIL_BODY void free_joined(Lane& lane, CUstream stream, Clock& earlier,
                                     Tick tick) noexcept {
  List<Block*> joined;
  each_wait_until(earlier, tick, [&](Wait& wait) {
    Tracked::History& past = static_cast<Tracked*>(wait.block)->history();
    if (past.heir != lane.serial || std::exchange(wait.is_joined, true) || --past.unjoined != 0)
      return;
    ++wait.block->waits;  // So that no sweep releases it meanwhile.
    joined.push_back(wait.block);
  });
  if (joined.empty()) return;
  guard_thread_exit(stream);
  for (Block* block : joined) {
    auto& memory = static_cast<Tracked&>(*block);
    memory.history().give_back(memory, stream);
    if (--block->waits == 0) release(*block);
  }
  if (OwnedLane* const owned = lane.owned()) owned->has_frees = true;
  lane.note_work(stream, true);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

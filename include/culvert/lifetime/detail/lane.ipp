#pragma once

#include <culvert/core/detail/environment.hpp>
#include <culvert/lifetime/detail/green_context.hpp>
#include <culvert/lifetime/detail/lane.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY LaneUser::LaneUser(Ref<Lane> lane) noexcept : lane_(lane.detach()) {
  if (lane_ != nullptr) ++lane_->users;
}

CULVERT_DETAIL_BODY LaneUser::LaneUser(const LaneUser& other) noexcept
    : LaneUser(Ref<Lane>{other.lane_}) {}

CULVERT_DETAIL_BODY LaneUser& LaneUser::operator=(LaneUser other) noexcept {
  std::swap(lane_, other.lane_);
  return *this;
}

CULVERT_DETAIL_BODY void LaneUser::leave() noexcept {
  if (--lane_->users == 0) lane_->end();
  lane_->drop();
}

inline HeldBack* held_back_for(Context& context, bool is_borrowed) noexcept {
  if (context.parent == nullptr) return &HeldBack::usual();
  // An owned stream leaves a fence at its end. Nothing tells when a borrowed one ends.
  return is_borrowed ? &context.parts.get<HeldBack>() : nullptr;
}

CULVERT_DETAIL_BODY Lane::Lane(Context& home, Context* released_in)
    : Listed(released_in),
      stream_context(home),
      clock(Ref<Clock>::adopt(new Clock{home, held_back_for(home, released_in == nullptr)})),
      latest_{serial} {
  if (home.parent != nullptr) GreenContext::add_lane(home);
}

CULVERT_DETAIL_BODY Lane::~Lane() {
  if (stream_context.parent != nullptr) GreenContext::drop_lane(stream_context);
  Ref<Cache>::adopt(cache);
  Ref<Attachment>::adopt(watched);
}

CULVERT_DETAIL_INLINE CUresult Lane::mark(CUstream handle) noexcept {
  const Tick now = clock->issued;
  const CUresult status = Fence::record(stream_context, handle, latest_.fence);
  if (status != CUDA_SUCCESS) return status;
  latest_.tick = now;
  if (clock->has_unfenced) fence_raw_work(*clock, latest_);
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY CUresult Lane::mark_end(CUstream handle, Position& end) noexcept {
  const std::scoped_lock lock{mutex};
  ++clock->issued;
  const CUresult status = mark(handle);
  if (status == CUDA_SUCCESS) end = latest_;
  return status;
}

CULVERT_DETAIL_BODY CUresult Lane::query(CUstream handle) noexcept {
  Turnstile::Closing closing = graph_launches_.try_close();
  for (const Deadline unending; closing == Turnstile::Closing::was_closed;) {
    unending.pause();
    closing = graph_launches_.try_close();
  }
  if (closing == Turnstile::Closing::has_users) return CUDA_ERROR_NOT_READY;
  const CUresult status = driver().StreamQuery(handle);
  graph_launches_.open();
  return status;
}

CULVERT_DETAIL_BODY void Lane::fence_work(CUstream handle) noexcept {
  std::unique_lock lock{mutex};
  if (mark(handle) == CUDA_SUCCESS) return;
  lock.unlock();
  // The work is queued and nothing will tell when it ends, so wait for it now.
  const Tick now = clock->issued;
  const RelaxedScope relaxed;
  if (driver().StreamSynchronize(handle) == CUDA_SUCCESS) clock->reach(now);
}

CULVERT_DETAIL_BODY bool Lane::has_passed_latest() noexcept {
  // Only try: another thread may hold the lock while it waits for room in the stream's queue.
  const std::unique_lock lock{mutex, std::try_to_lock};
  return lock.owns_lock() && latest_.is_passed();
}

CULVERT_DETAIL_BODY std::unique_lock<std::mutex> Lane::lock_briefly() noexcept {
  std::unique_lock lock{mutex, std::try_to_lock};
  if (lock) return lock;
  const Deadline limit{std::chrono::microseconds{50}};
  while (limit.pause() && !lock.try_lock()) {
  }
  return lock;
}

CULVERT_DETAIL_BODY bool Lane::has_marked(Tick tick) noexcept {
  if (tick <= clock->done) return true;
  const std::scoped_lock lock{mutex};
  return tick <= latest_.tick;
}

CULVERT_DETAIL_BODY bool Lane::cover(Position& last, Block* user) noexcept {
  const std::scoped_lock lock{mutex};
  return cover_locked(last, user);
}

CULVERT_DETAIL_BODY void Lane::ask_latest() noexcept {
  std::unique_lock lock{mutex};
  const Position last = latest_.tick > clock->done ? latest_ : Position{};
  lock.unlock();
  static_cast<void>(last.is_passed());
}

CULVERT_DETAIL_BODY bool Lane::cover_locked(Position& last, Block* user) noexcept {
  const CUresult status = mark_if_behind();
  if (is_lost(status) && user != nullptr) user->faulted = true;
  if (status != CUDA_SUCCESS) return is_lost(status);
  if (latest_.tick > clock->done) last = latest_;
  return true;
}

CULVERT_DETAIL_BODY bool Lane::hold(Block& block, bool returnable, Tick raw_until) noexcept {
  if (const Tick owed = unfenced_until; raw_until < owed) raw_until = owed;
  if (clock->is_idle() && raw_until <= clock->done) return true;
  Wait wait{&block, {}};
  Position& last = wait.until;
  // Release a few waits for each one added, so the queue stays short whatever other streams do.
  drain(*clock, 2);
  const auto lock = lock_briefly();
  if (!lock || !cover_locked(last, &block)) return false;
  if (raw_until > latest_.tick && raw_until > clock->done) {
    queue(*clock, {&block, {serial, raw_until}, block.held_bytes}, returnable);
    return true;
  }
  if (last.fence && !clock->listed && last.is_passed()) {
    if (last.fence->is_lost_to_fault()) {
      block.faulted = true;
      return true;
    }
    clock->reach(last.tick);
    last = {};
  }
  if (last.fence) queue(*clock, std::move(wait), returnable);
  return true;
}

CULVERT_DETAIL_INLINE void BorrowedLane::note_work(CUstream handle, bool tracked) noexcept {
  if (!tracked && !clock->has_unfenced) return;
  ++clock->issued;
  fence_work(handle);
}

CULVERT_DETAIL_INLINE CUresult BorrowedLane::get_ready_fence(Ref<Fence>& ready_fence) noexcept {
  if (clock->is_idle()) return CUDA_SUCCESS;
  const std::scoped_lock lock{mutex};
  ready_fence = latest_.fence;
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_INLINE bool BorrowedLane::observe_if_idle() noexcept {
  // A green context may have been destroyed, so only its parent can be asked.
  return !stream_context.base().is_alive() || has_passed_latest();
}

CULVERT_DETAIL_BODY Lanes::Lanes() noexcept {
  if (lifetimes().has_checks.exchange(true)) return;
  const bool checks = EnvironmentValue::of("CULVERT_CHECK").is_wanted();
  if (!checks && !EnvironmentValue::of("CULVERT_TRACE").is_wanted()) return;
  report_error(
      Error{cudaErrorNotSupported, checks ? "reading CULVERT_CHECK" : "reading CULVERT_TRACE",
            "this program was built without the checks and the trace: include "
            "<culvert/diagnostics/checks.hpp> in one of its files, or link culvert::compiled"});
}

/// Needs the bucket's mutex. Releasing a borrowed lane runs no user's code.
inline void prune(Lanes::Bucket& bucket) noexcept {
  for (BorrowedLane** link = &bucket.first; *link != nullptr;) {
    BorrowedLane& lane = **link;
    if (lane.is_shared() || lane.clock->listed) {
      link = &lane.next_in_bucket;
    } else {
      *link = lane.next_in_bucket;
      lane.drop();
    }
  }
}

CULVERT_DETAIL_BODY void forget_unused_lanes() noexcept {
  for (Lanes::Bucket& bucket : process_part<Lanes>().borrowed) {
    const std::scoped_lock lock{bucket.mutex};
    prune(bucket);
  }
}

CULVERT_DETAIL_BODY bool is_ordered_handle(CUstream stream) noexcept {
  if (lifetimes().exposed_ordered_streams == 0) return false;
  auto& lanes = process_part<Lanes>();
  const std::scoped_lock lock{lanes.ordered_mutex};
  for (CUstream handle : lanes.ordered) {
    if (handle == stream) return true;
  }
  return false;
}

CULVERT_DETAIL_BODY Result<Context*> context_of(CUstream stream, const Call& call) {
  CUcontext handle = nullptr;
  CULVERT_DETAIL_TRY(call(driver().StreamGetCtx(stream, &handle)));
  return find_context(handle, call);
}

CULVERT_DETAIL_BODY Result<LaneUser> borrow_lane(CUstream stream, const Call& call) {
  unsigned long long id = 0;
  if (const CUresult status = hot_driver().StreamGetId(stream, &id)) return call(status).error();
  auto& lanes = hot_process_part<Lanes>();
  Lanes::Bucket& bucket = lanes.borrowed[id % std::size(lanes.borrowed)];
  const std::scoped_lock lock{bucket.mutex};
  BorrowedLane* lane = bucket.first;
  while (lane != nullptr && lane->id != id) lane = lane->next_in_bucket;
  if (lane == nullptr) {
    CULVERT_DETAIL_ASSIGN(Context* const context, context_of(stream, call));
    prune(bucket);
    lane = make_block<BorrowedLane>(*context, id).detach();
    lanes.add(*lane);
    lane->next_in_bucket = std::exchange(bucket.first, lane);
  }
  return LaneUser{Ref<Lane>{lane}};
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

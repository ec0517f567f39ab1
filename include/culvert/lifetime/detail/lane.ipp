#pragma once

#include <culvert/lifetime/detail/lane.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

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
  if (--lane_->users == 0 && lane_->is_owned()) lane_->end();
  lane_->drop();
}

CULVERT_DETAIL_BODY Lane::Visit::Visit(Lane& lane) noexcept {
  Thread& thread = this_thread();
  if (thread.visiting != nullptr) return;
  // In this order: either this sees the capture or exposure, or `await_visitors` sees the visit.
  ++lane.visitors_;
  if (lane.may_be_capturing()) {
    --lane.visitors_;
  } else {
    thread.visiting = lane_ = &lane;
  }
}

CULVERT_DETAIL_BODY Lane::Visit::~Visit() {
  if (lane_ == nullptr) return;
  this_thread().visiting = nullptr;
  --lane_->visitors_;
}

CULVERT_DETAIL_BODY void Lane::await_visitors() const noexcept {
  const int own = this_thread().visiting == this ? 1 : 0;
  for (const Deadline unending; visitors_ > own;) unending.pause();
}

CULVERT_DETAIL_BODY Ref<Lane> Lane::own(Context& home, CUstream handle, unsigned flags,
                                        int priority) {
  Ref<Lane> lane = make_block<Lane>(home, handle, flags, priority);
  process().parts.get<Lanes>().add(*lane);
  return lane;
}

CULVERT_DETAIL_BODY Lane::Lane(Context& home, CUstream handle, unsigned stream_flags,
                               int stream_priority)
    : Listed(&home),
      stream_context(home),
      stream(handle),
      flags(stream_flags),
      priority(stream_priority),
      clock(Ref<Clock>::adopt(new Clock)) {}

CULVERT_DETAIL_BODY Lane::Lane(Context& home, unsigned long long stream_id)
    : stream_context(home),
      id(stream_id),
      clock(Ref<Clock>::adopt(new Clock)),
      exposure_(Exposure::fenced) {}

CULVERT_DETAIL_BODY Lane::~Lane() {
  Ref<Cache>::adopt(cache);
  Ref<Attachment>::adopt(watched);
  if (stream != nullptr) report_release(driver().StreamDestroy(stream), "destroying a stream");
}

CULVERT_DETAIL_BODY Readiness Lane::poll() noexcept {
  return stream != nullptr && is_capturing() ? Readiness::waiting : Readiness::ready;
}

CULVERT_DETAIL_BODY bool Lane::ask_if_capturing() const noexcept {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = hot_driver().StreamIsCapturing(stream, &status);
  return result == CUDA_SUCCESS ? status != CU_STREAM_CAPTURE_STATUS_NONE : !is_lost(result);
}

CULVERT_DETAIL_BODY void Lane::expose() noexcept {
  if (exposed_) return;
  if (in_callback() || process().exiting) {
    if (!is_foreign()) note_unfenced_work();
    return;
  }
  {
    const std::scoped_lock lock{mutex};
    if (exposure_ != Exposure::fenced) {
      exposure_ = Exposure::unfenced;
      // If `seal` or `mark` fails, the next use tries it again.
      static_cast<void>(seal());
      if (marked_ >= clock->issued || clock->is_idle()) {
        exposure_ = Exposure::fenced;
      } else if (stream_context.is_alive() && !is_capturing()) {
        mark(stream);
      }
    }
  }
  await_visitors();
  exposed_ = true;
}

CULVERT_DETAIL_BODY CUresult Lane::enter_capture() noexcept {
  {
    const std::scoped_lock lock{mutex};
    if (is_owned() && captures_ == 0) {
      CUresult status = seal();
      if (status == CUDA_SUCCESS && marked_ < clock->issued) status = mark(stream);
      if (status != CUDA_SUCCESS) return status;
    }
    ++captures_;
  }
  await_visitors();
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY void Lane::note_foreign_work(CUstream handle, bool tracked) noexcept {
  if (!tracked) {
    if (is_owned()) has_unseen_work.store(true, std::memory_order_relaxed);
    return;
  }
  std::unique_lock lock{mutex};
  if (mark(handle) == CUDA_SUCCESS) return;
  lock.unlock();
  // The work is queued and nothing will tell when it ends, so wait for it now.
  const Tick now = clock->issued;
  const RelaxedScope relaxed;
  if (driver().StreamSynchronize(handle) == CUDA_SUCCESS) clock->reach(now);
}

CULVERT_DETAIL_BODY void Lane::note_unfenced_work() noexcept {
  ++clock->issued;
  exposure_ = Exposure::unfenced;
}

CULVERT_DETAIL_BODY CUresult Lane::mark(CUstream handle) noexcept {
  // Set before the tick is read, so that work which is noted meanwhile leaves the lane unfenced.
  const bool owed = exposure_ == Exposure::unfenced;
  if (owed) exposure_ = Exposure::fenced;
  const Tick now = clock->issued;
  const CUresult status = Fence::record(stream_context, handle, latest_);
  if (status == CUDA_SUCCESS) {
    marked_ = now;
  } else if (owed) {
    exposure_ = Exposure::unfenced;
  }
  return status;
}

CULVERT_DETAIL_BODY CUresult Lane::mark_birth(Ref<Fence>& birth) noexcept {
  if (clock->is_idle()) return CUDA_SUCCESS;
  const std::scoped_lock lock{mutex};
  if (may_be_capturing()) {
    birth = latest_;
    if (exposure_ == Exposure::fenced || marked_ >= clock->issued) return CUDA_SUCCESS;
    return is_capturing() ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                          : Fence::record(stream_context, stream, birth);
  }
  if (!birth_) {
    if (const CUresult status = Fence::acquire(stream_context, birth_)) return status;
  }
  birth = birth_;
  births_open_.store(true, std::memory_order_release);
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY CUresult Lane::seal_open_births() noexcept {
  const std::scoped_lock lock{mutex};
  return seal();
}

CULVERT_DETAIL_BODY CUresult Lane::seal() noexcept {
  if (birth_ && birth_->is_shared()) {
    if (is_capturing()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (const CUresult status = birth_->record(stream)) return status;
    birth_.reset();
  }
  births_open_.store(false, std::memory_order_release);
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY std::unique_lock<std::mutex> Lane::lock_briefly() noexcept {
  std::unique_lock lock{mutex, std::try_to_lock};
  if (lock) return lock;
  const Deadline limit{std::chrono::microseconds{50}};
  while (limit.pause() && !lock.try_lock()) {
  }
  return lock;
}

CULVERT_DETAIL_BODY Ref<Fence> Lane::last_fence() noexcept {
  const auto lock = lock_briefly();
  return lock && exposure_ == Exposure::fenced ? latest_ : Ref<Fence>{};
}

CULVERT_DETAIL_BODY bool Lane::cover(Wait& wait) noexcept {
  const std::scoped_lock lock{mutex};
  return cover_locked(wait);
}

CULVERT_DETAIL_BODY bool Lane::cover_locked(Wait& wait) noexcept {
  const Exposure exposure = exposure_;
  if (exposure != Exposure::fenced && marked_ < clock->issued && !clock->is_idle()) {
    // A foreign stream is unfenced only after a failure or a host callback. If it is never used
    // again, `collect()` has no choice but to record a fence on it.
    const bool may_touch = exposure == Exposure::secluded
                               ? captures_ == 0
                               : this_thread().collecting && !is_capturing();
    if (!may_touch) return false;
    const CUresult status = stream_context.is_alive()
                                ? run_in(stream_context.base(), [this] { return mark(stream); })
                                : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (is_lost(status) && wait.block != nullptr) wait.block->faulted = true;
    if (status != CUDA_SUCCESS) return is_lost(status);
  }
  wait.tick = marked_;
  if (marked_ > clock->done) wait.fence = latest_;
  return true;
}

CULVERT_DETAIL_BODY bool Lane::hold(Block& block, bool returnable) noexcept {
  Wait wait{&block, 0, {}, returnable && has_unseen_work};
  if (clock->is_idle() && !wait.patient) return true;
  // Release a few waits for each one added, so the queue stays short whatever other streams do.
  drain(*clock, 2);
  const auto lock = lock_briefly();
  if (!lock || !cover_locked(wait)) return false;
  if (wait.fence && !clock->listed && wait.fence->is_done()) {
    if (wait.fence->is_lost_to_fault()) {
      block.faulted = true;
      return true;
    }
    clock->reach(wait.tick);
    wait.fence.reset();
  }
  if (!wait.fence) wait.tick = 0;
  if (wait.fence || wait.patient) queue(*clock, std::move(wait), returnable);
  return true;
}

CULVERT_DETAIL_BODY bool Lane::observe_if_idle() noexcept {
  // A borrowed green context may have been destroyed, and none may become current on this thread.
  if (!(is_owned() ? stream_context : stream_context.base()).is_alive()) return true;
  const Visit visit{*this};
  if (!visit) {
    // Only try: another thread may hold the lock while it waits for room in the stream's queue.
    const std::unique_lock lock{mutex, std::try_to_lock};
    return lock.owns_lock() && captures_ == 0 && (!latest_ || latest_->is_done());
  }
  if (stream == nullptr) return true;
  const Tick tick = clock->issued;
  if (driver().StreamQuery(stream) != CUDA_SUCCESS) return false;
  if (!has_frees.exchange(false)) return true;
  // Wait for a fence, not for the stream, which another thread may give more work at any time. The
  // time limit is for a stream that the legacy stream holds up.
  Ref<Fence> now;
  bool done = false;
  if (run_in(stream_context.base(), [&] { return Fence::record(stream_context, stream, now); }) ==
      CUDA_SUCCESS) {
    const Deadline limit{std::chrono::milliseconds{100}};
    do {
      done = now->is_done();
    } while (!done && clock->issued == tick && limit.pause());
  }
  if (!done) has_frees = true;
  return done;
}

CULVERT_DETAIL_BODY void Lane::end() noexcept {
  if (process().exiting) return;
  if (is_foreign() && stream != nullptr && (is_shared() || clock->listed) && !in_callback() &&
      stream_context.is_alive()) {
    const std::scoped_lock lock{mutex};
    ++clock->issued;  // Stands for any raw work on the stream.
    if (!is_capturing() && mark(stream) == CUDA_SUCCESS) {
      has_unseen_work = false;
      end_patience(*clock, latest_);
    }
  }
  if (Cache* const freed = cache) freed->relieve(Relief::ended);
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

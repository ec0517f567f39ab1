#pragma once

#include <culvert/lifetime/detail/owned_lane.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY OwnedLane::Visit::Visit(Lane& lane) noexcept {
  OwnedLane* const owned = lane.owned();
  Releasing& thread = releasing();
  if (owned == nullptr || thread.visiting != nullptr) return;
  // In this order: either this sees the capture or exposure, or `await_visitors` sees the visit.
  ++owned->visitors_;
  if (owned->may_be_capturing()) {
    --owned->visitors_;
  } else {
    thread.visiting = lane_ = owned;
  }
}

CULVERT_DETAIL_BODY OwnedLane::Visit::~Visit() {
  if (lane_ == nullptr) return;
  releasing().visiting = nullptr;
  --lane_->visitors_;
}

CULVERT_DETAIL_BODY void OwnedLane::await_visitors() const noexcept {
  const int own = releasing().visiting == this ? 1 : 0;
  for (const Deadline unending; visitors_ > own;) unending.pause();
}

CULVERT_DETAIL_BODY Ref<OwnedLane> OwnedLane::adopt(Context& home, CUstream handle, unsigned flags,
                                                    int priority) {
  Ref<OwnedLane> lane = make_block<OwnedLane>(home, handle, flags, priority);
  process_part<Lanes>().add(*lane);
  return lane;
}

CULVERT_DETAIL_BODY OwnedLane::~OwnedLane() {
  if (stream != nullptr) report_release(driver().StreamDestroy(detach()), "destroying a stream");
}

CULVERT_DETAIL_BODY CUstream OwnedLane::detach() noexcept {
  if (is_listed_) {
    auto& lanes = process_part<Lanes>();
    const std::scoped_lock lock{lanes.ordered_mutex};
    if (lanes.ordered.erase(stream)) --lifetimes().exposed_ordered_streams;
  }
  const std::scoped_lock lock{mutex};
  return std::exchange(stream, nullptr);
}

CULVERT_DETAIL_BODY Readiness OwnedLane::poll() noexcept {
  return stream != nullptr && is_capturing() ? Readiness::waiting : Readiness::ready;
}

CULVERT_DETAIL_BODY bool OwnedLane::ask_if_capturing() const noexcept {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = hot_driver().StreamIsCapturing(stream, &status);
  return result == CUDA_SUCCESS ? status != CU_STREAM_CAPTURE_STATUS_NONE : !is_lost(result);
}

CULVERT_DETAIL_BODY void OwnedLane::expose() noexcept {
  if (exposed_) return;
  if (is_ordered) {
    auto& lanes = process_part<Lanes>();
    const std::scoped_lock lock{lanes.ordered_mutex};
    if (!is_listed_.exchange(true)) {
      lanes.ordered.push_back(stream);
      ++lifetimes().exposed_ordered_streams;
    }
  }
  if (in_callback() || process().exiting) {
    if (!is_foreign()) note_unfenced_work();
    return;
  }
  {
    const std::scoped_lock lock{mutex};
    if (!is_fenced()) {
      exposure_ = Exposure::unfenced;
      // If `record_shared_fence` or `mark` fails, the next use tries it again.
      static_cast<void>(record_shared_fence());
      if (is_marked() || clock->is_idle()) {
        exposure_ = Exposure::fenced;
      } else if (stream_context.is_alive() && !is_capturing()) {
        mark(stream);
      }
    }
  }
  await_visitors();
  exposed_ = true;
}

CULVERT_DETAIL_BODY CUresult OwnedLane::enter_capture() noexcept {
  {
    const std::scoped_lock lock{mutex};
    if (captures_ == 0) {
      CUresult status = record_shared_fence();
      if (status == CUDA_SUCCESS && !is_marked()) status = mark(stream);
      if (status != CUDA_SUCCESS) return status;
    }
    ++captures_;
  }
  await_visitors();
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY void OwnedLane::note_unfenced_work() noexcept {
  ++clock->issued;
  exposure_ = Exposure::unfenced;
}

CULVERT_DETAIL_INLINE CUresult OwnedLane::mark(CUstream handle) noexcept {
  // Set before the tick is read, so that work which is noted meanwhile leaves the lane unfenced.
  const bool owed = exposure_ == Exposure::unfenced;
  if (owed) exposure_ = Exposure::fenced;
  const CUresult status = Lane::mark(handle);
  if (status != CUDA_SUCCESS && owed) exposure_ = Exposure::unfenced;
  return status;
}

CULVERT_DETAIL_INLINE CUresult OwnedLane::mark_if_behind() noexcept {
  const Exposure exposure = exposure_;
  if (exposure == Exposure::fenced || is_marked() || clock->is_idle()) return CUDA_SUCCESS;
  // A foreign stream is unfenced only after a failure or a host callback. If it is never used
  // again, `collect()` has no choice but to record a fence on it.
  const bool may_touch =
      exposure == Exposure::exclusive ? captures_ == 0 : releasing().collecting && !is_capturing();
  if (!may_touch) return CUDA_ERROR_NOT_READY;
  if (!stream_context.is_alive()) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  return run_in(stream_context.base(), [this] { return mark(stream); });
}

CULVERT_DETAIL_INLINE CUresult OwnedLane::get_ready_fence(Ref<Fence>& ready_fence) noexcept {
  if (clock->is_idle()) return CUDA_SUCCESS;
  const std::scoped_lock lock{mutex};
  if (may_be_capturing()) {
    ready_fence = latest_.fence;
    if (is_fenced() || is_marked()) return CUDA_SUCCESS;
    return is_capturing() ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                          : Fence::record(stream_context, stream, ready_fence);
  }
  if (!shared_fence_) {
    if (const CUresult status = Fence::acquire(stream_context, shared_fence_)) return status;
  }
  ready_fence = shared_fence_;
  has_unrecorded_fence_.store(true, std::memory_order_release);
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY CUresult OwnedLane::lock_and_record_shared_fence() noexcept {
  const std::scoped_lock lock{mutex};
  return record_shared_fence();
}

CULVERT_DETAIL_BODY CUresult OwnedLane::record_shared_fence() noexcept {
  if (shared_fence_ && shared_fence_->is_shared()) {
    if (is_capturing()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (const CUresult status = shared_fence_->record(stream)) return status;
    shared_fence_.reset();
  }
  has_unrecorded_fence_.store(false, std::memory_order_release);
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_INLINE bool OwnedLane::observe_if_idle() noexcept {
  if (!stream_context.is_alive()) return true;
  const Visit visit{*this};
  if (!visit) return captures_ == 0 && has_passed_latest();
  if (stream == nullptr) return true;
  const Tick tick = clock->issued;
  if (query(stream) != CUDA_SUCCESS) return false;
  if (!has_frees.exchange(false)) return true;
  // Wait for a fence, not for the stream, which another thread may give more work at any time. The
  // time limit is for a stream that the legacy stream holds up. A green context must not become
  // current on this thread.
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

CULVERT_DETAIL_BODY bool OwnedLane::close() noexcept {
  if (Cache* const freed = cache) freed->evict(Eviction::ended);
  if (stream == nullptr || in_callback() || !stream_context.is_alive()) return false;
  if (!is_shared() && !clock->is_shared()) return true;  // Nothing is left to ask.
  const CUresult status = run_in(stream_context.base(), [this] {
    const std::scoped_lock lock{mutex};
    if (captures_ != 0 || is_capturing()) return CUDA_ERROR_NOT_READY;
    if (is_foreign()) ++clock->issued;  // Stands for any raw work on the stream.
    exposure_ = Exposure::unfenced;
    const CUresult recorded = record_shared_fence();
    return recorded == CUDA_SUCCESS ? mark(stream) : recorded;
  });
  clock->is_ended = status == CUDA_SUCCESS;
  return clock->is_ended;
}

CULVERT_DETAIL_INLINE void OwnedLane::end() noexcept {
  // A stream costs half a MiB of device memory, so the blocks that refer to the lane do not keep
  // it.
  if (process().exiting || !close() || !is_shared() || releasing().postponing ||
      releasing().visiting != nullptr)
    return;
  await_visitors();
  // If the context cannot be entered now, the handle is left to the destructor.
  run_in(stream_context.base(), [this] {
    report_release(driver().StreamDestroy(detach()), "destroying a stream");
    return CUDA_SUCCESS;
  });
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

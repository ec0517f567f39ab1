#pragma once

#include <culvert/lifetime/detail/latest_fences.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

CULVERT_DETAIL_BODY void LatestFences::note(CUstream stream, Ref<Fence> acquired) noexcept {
  const RelaxedScope relaxed;
  CUstreamCaptureStatus capture{};
  CUresult status = driver().StreamIsCapturing(stream, &capture);
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return;  // The work is a node of a graph.
  // Recording may block, so it is done without the lock. The fence of a later turn is still behind
  // the work of all earlier ones.
  Latest made{0, ++turns_, std::move(acquired)};
  if (status == CUDA_SUCCESS) status = driver().StreamGetId(stream, &made.stream);
  const Result<Context*> context = context_of(stream, {"", Location::current()});
  if (status != CUDA_SUCCESS || !context ||
      Fence::record(**context, stream, made.fence) != CUDA_SUCCESS) {
    driver().StreamSynchronize(stream);  // Nothing else will tell when the work is done.
    return;
  }
  made.is_primary = (*context)->base().primary;
  const std::scoped_lock lock{mutex_};
  for (Latest& known : latest_) {
    if (known.stream != made.stream) continue;
    if (known.turn < made.turn) known = std::move(made);
    return;
  }
  latest_.erase_if([](const Latest& known) { return known.fence->is_done(); });
  latest_.push_back(std::move(made));
}

CULVERT_DETAIL_BODY bool LatestFences::are_done() noexcept {
  const std::scoped_lock lock{mutex_};
  latest_.erase_if([](const Latest& known) { return known.fence->is_done(); });
  return latest_.empty();
}

CULVERT_DETAIL_BODY void LatestFences::await(Among among) noexcept {
  std::unique_lock lock{mutex_};
  const List<Latest> pending = latest_;
  lock.unlock();
  for (const Latest& known : pending) {
    if (known.is_primary && among == Among::users_contexts) continue;
    for (const Deadline unending; !known.fence->is_done();) unending.pause();
  }
  static_cast<void>(are_done());
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#pragma once

#include <culvert/lifetime/detail/latest_fences.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY void LatestFences::note(CUstream stream, Ref<Fence> acquired) noexcept {
  const RelaxedScope relaxed;
  CUstreamCaptureStatus capture{};
  CUresult status = driver().StreamIsCapturing(stream, &capture);
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return;  // The work is a node of a graph.
  // Recording may block, so it is done without the lock. The fence of a later turn is still behind
  // the work of all earlier ones.
  unsigned long long id = 0;
  if (status == CUDA_SUCCESS) status = driver().StreamGetId(stream, &id);
  Position made{id, ++turns_, std::move(acquired)};
  const Result<Context*> context = context_of(stream, {"", Location::current()});
  if (status != CUDA_SUCCESS || !context ||
      Fence::record(**context, stream, made.fence) != CUDA_SUCCESS) {
    driver().StreamSynchronize(stream);  // Nothing else will tell when the work is done.
    return;
  }
  const std::scoped_lock lock{mutex_};
  if (latest_.note(std::move(made))) latest_.prune();
}

CULVERT_DETAIL_BODY bool LatestFences::are_done() noexcept {
  const std::scoped_lock lock{mutex_};
  return latest_.prune();
}

CULVERT_DETAIL_BODY void LatestFences::await(Among among) noexcept {
  std::unique_lock lock{mutex_};
  const Positions pending = latest_;
  lock.unlock();
  for (const Position& last : pending) {
    if (among == Among::all || !last.fence->context().primary) last.await();
  }
  static_cast<void>(are_done());
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

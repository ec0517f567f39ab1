#pragma once

#include <culvert/core/detail/hooks.hpp>
#include <culvert/lifetime/detail/barrier.hpp>
#include <culvert/stream/detail/host_wait.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Result<bool> to_completion(CUresult status, const Call& call) {
  if (status == CUDA_ERROR_NOT_READY) return false;
  CULVERT_DETAIL_TRY(call(status));
  return true;
}

CULVERT_DETAIL_BODY Result<void> check_results(std::uint64_t lane, const Call& call) {
  const auto ask = hooks().check_results.load();
  return ask != nullptr ? ask(lane, call) : Result<void>{};
}

CULVERT_DETAIL_BODY Result<void> synchronize(const StreamAccess& access) {
  Lane& lane = *access.lane;
  const auto wait = [&] {
    free_in_order(lane, access.stream, unbounded);
    const Tick now = begin_wait(lane);
    WatchedWait watched{access.awaited(), access.call};
    const CUresult status = watched(driver().StreamSynchronize(access.stream));
    if (status == CUDA_SUCCESS) lane.clock->reach(now);
    // The race check may not know that this thread's wait comes before another's call.
    if (status == CUDA_SUCCESS && access.sink.lane != nullptr && access.sink.lane->is_ordered &&
        watcher() == nullptr)
      process_part<OrderedStreams>().ordering.note_done(lane.serial, now);
    drain(*lane.clock, unbounded);
    return status;
  };
  CULVERT_DETAIL_TRY(block_on(wait, access.call));
  make_overdue_barrier();
  return check_results(lane.serial, access.call);
}

CULVERT_DETAIL_BODY Result<void> synchronize(const Sink& sink, const Call& call) {
  StreamAccess access{sink, call};
  CULVERT_DETAIL_TRY(access.open_outside_capture());
  return synchronize(access);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

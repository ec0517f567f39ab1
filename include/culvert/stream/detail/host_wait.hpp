#pragma once

// The host's side of waiting, shared by streams and events.

#include <culvert/core/timeout.hpp>
#include <culvert/stream/target.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The answer of `cuStreamQuery` or `cuEventQuery`.
Result<bool> to_completion(CUresult status, const Call& call);

/// Call it once the work on a lane is done. Fails if an aborted communicator cut that work short.
Result<void> check_results(std::uint64_t lane, const Call& call);

/// Runs `wait`, a blocking driver call, then a quick sweep.
template <class Wait>
Result<void> block_on(Wait&& wait, const Call& call) {
  const RelaxedScope relaxed;
  const CUresult status = wait();
  sweep(Sweep::quick);

  return call(status);
}

/// The tick that a wait for the whole stream will reach, which is behind its raw work too.
inline Tick begin_wait(Lane& lane) noexcept {
  return lane.is_foreign() ? ++lane.clock->issued : lane.clock->issued.load();
}

/// Waits for the stream, and makes the releases that waited for it. `access` is not capturing.
Result<void> synchronize(const StreamAccess& access);
Result<void> synchronize(const Sink& sink, const Call& call);

/// Polls `query` until it says that the work is done.
template <class Query>
Result<void> poll_for(Query&& query, Timeout timeout, const Call& call) {
  const Deadline deadline{timeout.length()};
  CUresult status = CUDA_SUCCESS;
  Result<void> outcome = detail::block_on(
      [&] {
        do {
          status = query();
        } while (status == CUDA_ERROR_NOT_READY && deadline.pause());
        return status;
      },
      call);
  if (status != CUDA_ERROR_NOT_READY) return outcome;
  return call.fail(cudaErrorTimeout,
                   {"the work is still not done after ", to_string(timeout), "; it stays queued"});
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/stream/detail/host_wait.ipp>
#endif

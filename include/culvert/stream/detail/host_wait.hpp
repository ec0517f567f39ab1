#pragma once

// The host's side of waiting, shared by streams and events.

#include <culvert/core/timeout.hpp>
#include <culvert/stream/detail/operation.hpp>

namespace culvert::detail {

/// The answer of `cuStreamQuery` or `cuEventQuery`.
inline Result<bool> to_completion(CUresult status, const Call& call) {
  if (status == CUDA_ERROR_NOT_READY) return false;
  CULVERT_TRY(call(status));
  return true;
}

/// Runs `wait`, a blocking driver call, then the releases that were waiting for the same work.
template <class Wait>
Result<void> block_on(Wait&& wait, const Call& call) {
  const RelaxedScope relaxed;
  const CUresult status = wait();
  sweep(Sweep::full);
  return call(status);
}

inline Result<void> synchronize(const Sink& sink, const Call& call) {
  StreamAccess access{sink, call};
  CULVERT_TRY(access.open_outside_capture());
  return block_on([&] { return driver().StreamSynchronize(access.stream); }, call);
}

/// Polls `query` until it says that the work is done.
template <class Query>
Result<void> poll_for(Query&& query, Timeout timeout, const Call& call) {
  const Deadline deadline{timeout.length()};
  CUresult status = CUDA_SUCCESS;
  Result<void> outcome = block_on(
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

}  // namespace culvert::detail

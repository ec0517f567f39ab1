#pragma once

#include <culvert/core/detail/reclaim.hpp>
#include <culvert/core/timeout.hpp>

#include <cstddef>

namespace culvert {

/// The number of releases that are deferred right now.
inline std::size_t pending_releases() noexcept { return detail::process().parked; }

namespace detail {

inline void drop_idle_bookkeeping() {
  for (Lanes::Bucket& bucket : process().parts.get<Lanes>().borrowed) {
    const std::scoped_lock lock{bucket.mutex};
    prune(bucket);
  }
  for (Context* context = newest_context(); context != nullptr; context = context->next) {
    Fence::destroy_spares(*context);
  }
}

inline void park_unused_caches() {
  auto& caches = process().parts.get<Caches>();
  const std::scoped_lock lock{caches.mutex};
  for (Cache* cache : caches.all) cache->park_unused();
}

/// CUDA destroys a graph's user objects shortly after the graph, and offers no way to wait for it.
inline void await_user_objects() noexcept {
  for (std::size_t before = 0; process().user_objects != before;) {
    before = process().user_objects;
    const Deadline grace{std::chrono::milliseconds{20}};
    while (before != 0 && process().user_objects == before && grace.pause()) {
    }
  }
}

inline Result<void> collect(Sweep depth, Timeout timeout, const Call& call) {
  if (in_callback()) return call.fail(cudaErrorNotPermitted);
  if (this_thread().sweeping) return {};  // Called by a destructor that a sweep is running.
  if (depth == Sweep::everything && this_thread().capture != 0) {
    return call.refused_in_capture("a release may be waiting for the capture to end");
  }
  const Deadline deadline{timeout.length()};
  const auto left = [depth] {
    return depth == Sweep::everything ? pending_releases() : waiting_releases();
  };
  do {  // Releasing a graph frees its user objects, and those release more.
    for (sweep(Sweep::full); waiting_releases() != 0 && !process().exiting; sweep(Sweep::full)) {
      if (!deadline.pause()) {
        return call.fail(cudaErrorTimeout, {waiting_releases(),
                                            " releases still wait for the GPU "
                                            "or for a capture to end"});
      }
    }
    if (depth == Sweep::everything) park_unused_caches();
    sweep(depth);
    await_user_objects();
  } while (left() != 0 && !process().exiting);
  drop_idle_bookkeeping();
  return {};
}

}  // namespace detail

/// Finishes all deferred releases. Blocks until the work and the captures that hold them up have
/// ended; a release such as `cudaFree` also waits for every running kernel.
/// Refused on a thread that has a `Capture` open.
inline Result<void> collect(Location where = Location::current()) {
  return detail::collect(detail::Sweep::everything, (std::chrono::nanoseconds::max)(),
                         {"collect", where});
}

/// Finishes the deferred releases that become ready within `timeout`, and gives `cudaErrorTimeout`
/// if some did not. Leaves those whose CUDA call could block, as no timeout can stop it.
inline Result<void> collect(Timeout timeout, Location where = Location::current()) {
  return detail::collect(detail::Sweep::full, timeout, {"collect", where});
}

}  // namespace culvert

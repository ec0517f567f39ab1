#pragma once

#include <culvert/core/detail/driver.hpp>
#include <culvert/core/detail/hooks.hpp>
#include <culvert/core/timeout.hpp>

#include <cstddef>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {
inline Result<void> collect(const Timeout* timeout, const Call& call) {
  if (in_callback()) return call.fail(cudaErrorNotPermitted);
  const auto finish = hooks().collect.load();
  return finish != nullptr ? finish(timeout, call) : Result<void>{};
}
}  // namespace detail

/// The number of releases that are deferred right now.
inline std::size_t pending_releases() noexcept {
  const auto count = detail::hooks().pending_releases.load();
  return count != nullptr ? count() : 0;
}

/// Finishes the releases that are deferred when it is called, and empties the streams' caches.
/// Blocks until the work and the captures that hold them up have ended; a release such as
/// `cudaFree` also waits for every running kernel. Refused on a thread that has a `Capture` open.
///
/// It also returns the memory that is held back for raw work, which waits for all work on the GPUs.
/// CUDA tells a little late that a graph with raw launches is gone. This call allows it 20 ms, and
/// leaves what comes later to another call. Once the process is exiting, nothing is released.
inline Result<void> collect(Location where = Location::current()) {
  return detail::collect(nullptr, {"collect", where});
}

/// Finishes the deferred releases that become ready within `timeout`, and gives `cudaErrorTimeout`
/// if some did not. Leaves those whose CUDA call could block, as no timeout can stop it.
inline Result<void> collect(Timeout timeout, Location where = Location::current()) {
  return detail::collect(&timeout, {"collect", where});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// A child of `fork` has its parent's objects and locks, but none of its other threads.

#include <culvert/core/detail/platform.hpp>

#include <mutex>

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// `fork` waits for this mutex. Culvert's own threads take other locks only under it, so that no
/// child inherits one that is held.
CULVERT_DETAIL_LOCAL inline std::mutex& fork_guard() noexcept {
  static std::mutex& mutex = *new std::mutex;  // A tracker may outlive the statics.
#if !defined(_WIN32)
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
#endif
  return mutex;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

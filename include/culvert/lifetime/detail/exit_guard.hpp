#pragma once

#include <culvert/core/detail/context.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_LOCAL void drain_at_thread_exit() noexcept;

/// The driver never lets a thread end while its per-thread stream has work pending behind an
/// allocation from a pool, or behind a wait for one. After this call, the thread's exit first
/// synchronizes that stream, in the context that is current now.
inline void guard_thread_exit(CUstream stream) noexcept {
  if (stream == CU_STREAM_PER_THREAD) drain_at_thread_exit();
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

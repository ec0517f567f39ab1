#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/lifetime/detail/exit_guard.hpp>
#include <culvert/lifetime/detail/wait_watcher.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The thread is exiting, and its `ExitGuard` is gone.
CULVERT_DETAIL_LOCAL inline constinit thread_local bool has_drained = false;

/// The contexts in which a thread must wait for its stream.
struct CULVERT_DETAIL_LOCAL ExitGuard {
  ExitGuard() = default;
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
  ~ExitGuard() {
    has_drained = true;
    if (process().exiting || is_main_thread()) return;
    for (const Context* context : contexts) {
      if (!context->primary || !context->is_alive()) continue;
      run_in(*context, [] {
        WatchedWait watched{{.stream = CU_STREAM_PER_THREAD},
                            {"the end of a thread", Location::current()}};
        CUstreamCaptureStatus status{};
        const CUresult asked = driver().StreamIsCapturing(CU_STREAM_PER_THREAD, &status);
        return asked == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_NONE
                   ? watched(driver().StreamSynchronize(CU_STREAM_PER_THREAD))
                   : asked;
      });
    }
  }

  List<Context*> contexts;
};

CULVERT_DETAIL_BODY void drain_at_thread_exit() noexcept {
  const Result<Context*> current = current_context({"", Location::current()});
  if (!current || has_drained) return;
  static thread_local ExitGuard guard;
  for (const Context* context : guard.contexts) {
    if (context == *current) return;
  }
  guard.contexts.push_back(*current);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

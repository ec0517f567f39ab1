#pragma once

// What this layer does in `collect` and in `Device::synchronize`.

#include <culvert/core/detail/hooks.hpp>
#include <culvert/core/timeout.hpp>
#include <culvert/lifetime/detail/green_context.hpp>
#include <culvert/lifetime/detail/host_order.hpp>
#include <culvert/lifetime/detail/reclaim.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline CUresult await_all_raw_work() noexcept {
  forget_gone_contexts();
  CUresult status = await_raw_work();
  for (Context* each = newest_context(); each != nullptr && status == CUDA_SUCCESS;
       each = each->next) {
    if (each->parent != nullptr) status = await_raw_work(each);
  }
  return status;
}

/// Finishes the releases that are parked now, and those that they lead to.
inline Result<void> finish_backlog(Sweep depth, const Deadline& deadline, const Call& call) {
  const Backlog backlog;
  do {
    sweep(Sweep::full);
    if (depth != Sweep::full && backlog.awaits_raw_work()) {
      CULVERT_DETAIL_TRY(call(await_all_raw_work()));
      sweep(Sweep::full);
    }
    if (backlog.left(Sweep::full) == 0 && depth != Sweep::full) sweep(depth);
    if (backlog.left(depth) == 0 || process().exiting) return {};
  } while (deadline.pause());
  return call.fail(cudaErrorTimeout, {backlog.left(depth),
                                      " releases still wait for the GPU or for a capture to end"});
}

inline Result<void> finish_releases(const Timeout* timeout, const Call& call) {
  const Sweep depth = timeout != nullptr ? Sweep::full : Sweep::everything;
  Releasing& thread = releasing();
  if (thread.sweeping || thread.postponing) return {};  // Called by code that Culvert is running.
  if (depth == Sweep::everything && this_thread().newest_capture != nullptr) {
    return call.refused_in_capture("a release may be waiting for the capture to end");
  }
  const Setting collecting{thread.collecting, true};
  const Deadline deadline = timeout != nullptr ? Deadline{timeout->length()} : Deadline{};
  // Releasing a graph frees its user objects, and those release more, so repeat. The limit lets
  // this end even while other threads keep releasing graphs.
  for (int rounds = 3; rounds != 0; --rounds) {
    const std::size_t user_objects = lifetimes().user_objects;
    evict_from_caches(Eviction::spares);
    CULVERT_DETAIL_TRY(finish_backlog(depth, deadline, call));
    await_user_objects();
    if (lifetimes().user_objects >= user_objects && lifetimes().newly_parked == nullptr) break;
  }
  thread.has_held_back = false;
  evict_from_caches(Eviction::spares);  // The releases may have refilled the caches.
  if (depth == Sweep::everything && thread.has_held_back) {
    CULVERT_DETAIL_TRY(call(await_all_raw_work()));
    sweep(Sweep::full);
    evict_from_caches(Eviction::spares);
  }
  if (depth == Sweep::everything) evict_from_caches(Eviction::idle);
  sweep(depth);

  forget_unused_lanes();
  if (depth == Sweep::everything) GreenContext::drop_witnesses();
  prune_host_work();
  for (Context* context = newest_context(); context != nullptr; context = context->next) {
    Fence::destroy_spares(*context);
  }
  return {};
}

inline Result<void> watch_device_wait(Context& context, const Call& call, Hooks::Wait wait) {
  evict_from_caches(Eviction::device_wait);  // Now, so that the wait covers its last uses.
  WatchedWait watched{{.context = &context}, call};
  Result<void> outcome = wait();
  watched.end(outcome.has_value());
  if (outcome || outcome.error().is_sticky()) {
    static_cast<void>(await_raw_work());
    sweep(Sweep::everything);
    evict_from_caches(Eviction::device_wait);
    if (has_parked()) sweep(Sweep::everything);
  }
  const auto check = hooks().check_all_results.load();
  return outcome && check != nullptr ? check(context, call) : outcome;
}

CULVERT_DETAIL_BODY Lifetimes::Lifetimes() noexcept {
  hooks().pending_releases = []() noexcept { return lifetimes().parked.load(); };
  hooks().collect = &finish_releases;
  hooks().around_device_wait = &watch_device_wait;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

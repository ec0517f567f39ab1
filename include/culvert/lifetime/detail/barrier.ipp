#pragma once

#include <culvert/core/detail/hooks.hpp>
#include <culvert/core/detail/platform.hpp>
#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/lifetime/detail/barrier.hpp>
#include <culvert/lifetime/detail/green_context.hpp>
#include <culvert/lifetime/detail/lane.hpp>
#include <culvert/lifetime/detail/owned_lane.hpp>
#include <culvert/lifetime/detail/position.hpp>
#include <culvert/lifetime/detail/sweep.ipp>

#include <mutex>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY CUresult barrier(Context& context) noexcept {
  if (!context.is_alive()) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  return run_in(context, [] {
    constexpr std::size_t bytes = 256;
    CUdeviceptr on_device = 0;
    void* on_host = nullptr;
    CUresult status = driver().MemAlloc(&on_device, bytes);
    if (status == CUDA_SUCCESS) {
      status = driver().MemFree(on_device);
    } else if (status == CUDA_ERROR_OUT_OF_MEMORY) {
      status = driver().MemHostAlloc(&on_host, bytes, 0);
      if (status == CUDA_SUCCESS) status = driver().MemFreeHost(on_host);
    }
    return status;
  });
}

/// A barrier on each other GPU that the process uses, through Culvert or not.
inline CUresult barrier_on_peers(const Context& own) noexcept {
  const RelaxedScope relaxed;
  int devices = 0;
  if (const CUresult status = driver().DeviceGetCount(&devices)) return status;
  for (int device = 0; device < devices; ++device) {
    unsigned flags = 0;
    int is_active = 0;
    if (const CUresult status = driver().DevicePrimaryCtxGetState(device, &flags, &is_active))
      return status;
    if (device == own.device || is_active == 0) continue;
    const Result<Context*> peer = primary_context(device, {"a barrier", Location::current()});
    const CUresult status = peer ? barrier(**peer) : static_cast<CUresult>(peer.error().code());
    if (status != CUDA_SUCCESS && !is_lost(status)) return status;
  }
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY Positions known_work() noexcept {
  Positions ends;
  for (const Ref<Block>& lane : process_part<Lanes>().all()) {
    if (Position end; static_cast<Lane&>(*lane).cover(end)) ends.note(std::move(end));
  }
  return ends;
}

/// The work that `await_known_work` last gave up on.
struct LastingWork {
  static constexpr char part[] = "LastingWork";

  std::mutex mutex;
  Position end;
  std::atomic<std::size_t> excess{0};  ///< When it last waited in vain. Zero after a success.
};

CULVERT_DETAIL_BODY bool await_known_work(std::size_t excess) noexcept {
  constexpr std::chrono::milliseconds patience{250};
  auto& lasting = process_part<LastingWork>();
  const PostponedReleases postponed;  // Of lanes, under the lock.
  const std::scoped_lock lock{lasting.mutex};
  if (!lasting.end.is_passed()) return false;
  // So a GPU that always lags cannot put the barrier off for ever, and the stalls stay few.
  const bool waits = excess >= 2 * lasting.excess;
  const Deadline deadline{patience * static_cast<int>(waits ? excess : 0)};
  for (const Position& end : known_work()) {
    while (!end.is_passed()) {
      if (deadline.pause()) continue;
      lasting.end = end;
      if (waits) lasting.excess = excess;
      return false;
    }
  }
  lasting.end = {};
  lasting.excess = 0;
  return true;
}

CULVERT_DETAIL_BODY CUresult await_raw_work(Context* green) noexcept {
  Parked& parked = parked_blocks();
  if (parked.unfenced == 0) return CUDA_SUCCESS;
  struct End {
    Ref<Clock> clock;
    Tick tick;
  };
  List<End> ends;
  {
    const std::scoped_lock lock{parked.mutex};
    for (Clock* clock = parked.clocks.first(); clock != nullptr; clock = clock->next) {
      if (clock->has_unfenced && clock->green == green)
        ends.push_back({Ref<Clock>{clock}, ++clock->issued});
    }
  }
  while (!ends.empty()) {
    Context& context = ends.back().clock->context;
    const CUresult status = green != nullptr ? GreenContext::await(*green) : barrier(context);
    if (status == CUDA_ERROR_NOT_READY) return CUDA_SUCCESS;  // The waits stay.
    if (status != CUDA_SUCCESS && !is_lost(status)) return status;
    bool spans_gpus = false;
    for (const End& end : ends)
      spans_gpus = spans_gpus || (&end.clock->context == &context && end.clock->spans_gpus);
    if (spans_gpus && context.has_peers) {
      if (const CUresult elsewhere = barrier_on_peers(context)) return elsewhere;
    }
    // compute-sanitizer learns nothing from a barrier, and would report the frees as too early.
    for (const Ref<Block>& lane : process_part<Lanes>().all())
      static_cast<Lane&>(*lane).ask_latest();
    if (const auto extend = hooks().extend_device_wait.load()) extend(context);
    ends.erase_if([&context](const End& end) {
      if (&end.clock->context == &context) end.clock->reach(end.tick);
      return &end.clock->context == &context;
    });
  }
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY void forget_gone_contexts() noexcept {
  Parked& parked = parked_blocks();
  for (Context* green = newest_context(); green != nullptr; green = green->next) {
    if (green->parent == nullptr) continue;
    HeldBack& held = green->parts.get<HeldBack>();
    if (held.bytes == 0 || !GreenContext::is_gone(*green)) continue;
    const std::scoped_lock lock{parked.mutex};
    HeldBack::usual().bytes += held.bytes.exchange(0);
    HeldBack::usual().waits += held.waits.exchange(0);
    for (Clock* clock = parked.clocks.first(); clock != nullptr; clock = clock->next) {
      if (clock->held_back != &held) continue;
      clock->green = nullptr;
      clock->held_back = &HeldBack::usual();
    }
  }
}

CULVERT_DETAIL_BODY void bound_raw_work(HeldBack& held, Context* green) noexcept {
  if (held.bytes <= HeldBack::most || !may_sweep()) return;
  // One barrier serves all threads. This is no lock, since a sweep runs the user's deleters.
  for (const Deadline patience{std::chrono::milliseconds{20}}; held.is_passing.exchange(true);) {
    if (!patience.pause()) break;
  }
  const ScopeExit leave{[&held] { held.is_passing = false; }};
  if (held.bytes <= HeldBack::most) return;
  sweep(Sweep::full);
  const auto is_much = [&held] { return held.bytes > HeldBack::most / 2; };
  // Another thread may make the barrier meanwhile.
  if (is_much() && await_known_work((held.bytes + HeldBack::most / 2) / HeldBack::most) &&
      is_much())
    static_cast<void>(await_raw_work(green));
  sweep(Sweep::full);
}

CULVERT_DETAIL_BODY void bound_raw_work_in(Context& context) noexcept {
  if (context.parent != nullptr) {
    // A program that makes green contexts may also destroy them.
    if (!context.parts.get<GreenContext>().has_allocated.exchange(true)) forget_gone_contexts();
    // Only this thread is in that context now, as CUDA requires.
    bound_raw_work(context.parts.get<HeldBack>(), &context);
  }
  bound_raw_work();
}

CULVERT_DETAIL_BODY void make_overdue_barrier() noexcept {
  if (process_part<LastingWork>().excess == 0) return;
  bound_raw_work();
  bound_raw_work(HeldBack::pinned());
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

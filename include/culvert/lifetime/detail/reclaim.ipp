#pragma once

#include <culvert/lifetime/detail/reclaim.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY std::size_t evict_from_caches(Eviction eviction) noexcept {
  std::size_t held = 0;
  for (const Ref<Block>& cache : process_part<Caches>().all()) {
    held += static_cast<Cache&>(*cache).evict(eviction);
  }
  return held;
}

CULVERT_DETAIL_BODY bool observe_finished_frees() noexcept {
  const RelaxedScope relaxed;
  bool all_idle = true;
  for (const Ref<Block>& lane : process_part<Lanes>().all()) {
    all_idle = static_cast<Lane&>(*lane).observe_if_idle() && all_idle;
  }
  for (const Context* context = newest_context(); context != nullptr; context = context->next) {
    CUstream stream = context->private_stream;
    if (stream != nullptr && context->primary && context->is_alive()) {
      driver().StreamSynchronize(stream);
    }
  }
  return all_idle;
}

/// Whether some stream that Culvert knows could be in a capture that raw code began.
inline bool may_be_raw_capture() noexcept {
  forget_unused_lanes();
  bool any = lifetimes().capturing_calls != 0;
  for (const Ref<Block>& block : process_part<Lanes>().all()) {
    const OwnedLane* const lane = static_cast<Lane&>(*block).owned();
    any = any || lane == nullptr || (lane->is_foreign() && lane->users != 0);
  }
  return any;
}

CULVERT_DETAIL_BODY bool Reclaimer::try_again() noexcept {
  constexpr std::chrono::seconds patience{2};  // For work that holds released memory.
  if (!hope_ || !driver_is_loaded() || in_callback() || releasing().postponing) return false;
  const auto now = std::chrono::steady_clock::now();
  if (start_ == decltype(start_){}) start_ = now;

  sweep(Sweep::full);
  evict_from_caches(Eviction::spares);
  sweep(Sweep::full);
  const bool idle = observe_finished_frees();
  const bool waiting = waiting_releases() != 0;
  // A blocking release lasts as long as the longest kernel, so make it only if streams are idle.
  if (idle && lifetimes().parked != 0)
    sweep(may_be_raw_capture() ? Sweep::blocking : Sweep::everything);
  const std::size_t unused = evict_from_caches(Eviction::system);

  hope_ = (waiting || (!idle && (unused != 0 || lifetimes().parked != 0))) &&
          Deadline{patience, start_}.pause();
  return true;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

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

CULVERT_DETAIL_BODY std::string describe_held_memory() {
  if (in_callback()) return {};
  const ParkedTotals totals = parked_totals();
  // A pool gives back what was freed in a stream's order only once that stream has come so far.
  const std::size_t bytes = totals.waiting_bytes + totals.blocking_bytes +
                            (observe_finished_frees() ? 0 : evict_from_caches(Eviction::system));
  if (bytes == 0) return {};
  return text({"; running work still holds up to ", bytes, " bytes that were freed",
               totals.awaits_green
                   ? ", some for raw work on a partition's or a green context's stream: "
                     "synchronize that stream, or call collect()"
                   : ""});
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
  const ParkedTotals totals = parked_totals();
  const bool waiting = totals.waiting != 0;
  const bool has_time = Deadline{patience, start_}.pause();
  // A blocking release lasts as long as the longest kernel. So while streams are busy, make it only
  // for real amounts of memory, and once waiting for other releases has not helped.
  constexpr std::size_t worth_blocking = std::size_t{1} << 20;
  const bool blocks = idle || (totals.blocking_bytes >= worth_blocking && (!waiting || !has_time));
  if (blocks && lifetimes().parked != 0) {
    forget_gone_contexts();
    static_cast<void>(await_raw_work());
    sweep(may_be_raw_capture() ? Sweep::blocking : Sweep::everything);
    evict_from_caches(Eviction::spares);
    observe_finished_frees();
  }
  const std::size_t unused = evict_from_caches(Eviction::system);
  hope_ = has_time && (waiting || (!idle && (unused != 0 || lifetimes().parked != 0)));
  return true;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// What Culvert does before it reports that memory ran out.

#include <culvert/core/detail/lane.hpp>
#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/sweep.hpp>

#include <mutex>

namespace culvert::detail {

/// Something that keeps freed memory for reuse.
class Cache {
 public:
  /// Gives back what it can, without waiting. Returns the bytes that it holds unused after that.
  virtual std::size_t shrink() noexcept = 0;
  /// Parks what it holds unused and only a blocking call can free. For `collect()`.
  virtual void park_unused() noexcept {}

 protected:
  ~Cache() = default;
};

struct Caches {
  static constexpr Part part = Part::pools;
  std::mutex mutex;
  List<Cache*> all;
};

/// A pool gives freed memory back only once the host has synchronized with the free. This does so
/// for every stream where it costs no waiting. False if some stream is still busy.
inline bool observe_finished_frees() noexcept {
  List<Ref<Lane>> known;
  auto& lanes = process().parts.get<Lanes>();
  for (Lanes::Bucket& bucket : lanes.borrowed) {
    const std::scoped_lock lock{bucket.mutex};
    for (const Ref<Lane>& lane : bucket.lanes) known.push_back(lane);
  }
  {
    const std::scoped_lock lock{lanes.mutex};
    for (Lane* lane : lanes.owned) {
      if (lane->try_retain()) known.push_back(Ref<Lane>::adopt(lane));
    }
  }
  const RelaxedScope relaxed;
  bool all_idle = true;
  for (const Ref<Lane>& lane : known) all_idle = lane->observe_if_idle() && all_idle;
  for (const Context* context = newest_context(); context != nullptr; context = context->next) {
    CUstream stream = context->private_stream;
    if (stream != nullptr && context->primary && context->is_alive()) {
      driver().StreamSynchronize(stream);
    }
  }
  return all_idle;
}

/// Frees what can be freed now. Says whether waiting might free more.
inline bool reclaim() noexcept {
  if (!driver_is_loaded() || in_callback()) return false;
  sweep(Sweep::full);
  const bool idle = observe_finished_frees();
  const bool waiting = waiting_releases() != 0;
  // A blocking release lasts as long as the longest kernel, so it waits until none is in sight.
  if (idle) sweep(Sweep::everything);
  std::size_t cached = 0;
  auto& caches = process().parts.get<Caches>();
  const std::scoped_lock lock{caches.mutex};
  for (Cache* cache : caches.all) cached += cache->shrink();
  return waiting || (!idle && (cached != 0 || process().parked != 0));
}

inline bool is_out_of_memory(CUresult status) noexcept {
  return status == CUDA_ERROR_OUT_OF_MEMORY;
}
template <class T>
bool is_out_of_memory(const Result<T>& result) noexcept {
  return !result && result.error() == cudaErrorMemoryAllocation;
}

/// How long a call that is out of memory waits for work that holds released memory.
inline constexpr std::chrono::seconds reclaim_patience{2};

/// Runs `attempt`, which returns a `CUresult` or a `Result`, again after reclaiming while it is out
/// of memory. The caller must hold no lock.
template <class Attempt>
auto with_reclaim(Attempt&& attempt) {
  auto outcome = attempt();
  if (!is_out_of_memory(outcome)) return outcome;
  const Deadline deadline{reclaim_patience};
  for (bool hope = true; hope && is_out_of_memory(outcome);) {
    hope = reclaim() && deadline.pause();
    outcome = attempt();
  }
  return outcome;
}

}  // namespace culvert::detail

#pragma once

// A CUDA pool, and the accounts of the shelves in front of it.

#include <culvert/core/detail/environment.hpp>
#include <culvert/lifetime/detail/latest_fences.hpp>
#include <culvert/lifetime/detail/reclaim.hpp>
#include <culvert/memory/detail/resource/quota.hpp>
#include <culvert/memory/detail/resource/spare_pools.hpp>
#include <culvert/memory/memory_resource.hpp>

#include <atomic>
#include <cstddef>
#include <memory>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

struct Pool final : Cache {
  Pool(CUmemoryPool pool, const CUmemPoolProps& made_with) noexcept
      : Cache(&shrink), handle(pool), properties(made_with) {}
  ~Pool();

  Readiness poll() noexcept;

  /// Whether a block that the pool has just given may go on a shelf when it is freed.
  [[nodiscard]] bool may_shelve(std::size_t bytes) const noexcept;

  /// Counts `bytes` as shelved, unless that is more than the shelves may hold together.
  [[nodiscard]] bool add_shelved(std::size_t shelf, std::size_t bytes) noexcept;

  void give_back(void* memory, CUstream stream) noexcept;

  CUmemoryPool const handle;
  const CUmemPoolProps properties;
  std::atomic<bool> is_reusable{true};  ///< See `SparePools`.
  bool has_shelves = true;
  bool expects_raw_work = true;  ///< See `PoolOptions`.
  std::size_t most_shelved = 0;
  std::size_t most_unused = unbounded;    ///< With more, `collect()` gives back all that is unused.
  std::atomic<std::size_t> held_back{0};  ///< See `PoolUsage`.
  std::shared_ptr<MemoryResource> lasting;  ///< Its resource, if that is never destroyed.
  std::atomic<std::size_t> keep_limit{0};
  std::atomic<unsigned> era{0};  ///< Rises when `keep_limit` falls. Older blocks are not shelved.
  std::atomic<Cache*> idle_shelf{nullptr};  ///< Pinned memory that no stream needs any more.
  Quota shelved;
  std::atomic<bool> is_crowded{false};  ///< `add_shelved` has refused.

 private:
  static std::size_t shrink(Cache& self, Eviction eviction) noexcept;

  /// A pool can be trimmed only once the host has waited for its frees. Destroying it before that
  /// makes the crash in `spare_pools.hpp` likely.
  LatestFences frees_;
};

/// Whether a value of `CULVERT_STREAM_CACHE`, null if it is not set, leaves the shelves on.
Result<bool> wants_shelves(EnvironmentValue setting, const Call& call);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/resource/pool.ipp>
#endif

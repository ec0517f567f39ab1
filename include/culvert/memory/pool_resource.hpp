#pragma once

#include <culvert/core/device.hpp>
#include <culvert/memory/detail/resource/pool.hpp>
#include <culvert/memory/memory_resource.hpp>

#include <cstdint>
#include <limits>
#include <memory>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// For `PoolResource::create`.
///
/// Managed memory from a pool is freed without waiting for kernels. It needs
/// `cudaDevAttrConcurrentManagedAccess`.
struct PoolOptions {
  DeviceChoice device{};  ///< Where the memory is or, if pinned, which GPU it is near.
  MemoryKind kind = MemoryKind::device;  ///< `device`, `pinned` or, from CUDA 13 on, `managed`.
  /// Freed memory beyond this many bytes goes back to the system at the next synchronization. The
  /// streams' caches count against it.
  std::size_t keep_limit = (std::numeric_limits<std::size_t>::max)();
  /// Lets other processes import its buffers: see `export_pool`. For device memory, on Linux.
  bool shareable = false;
  /// For pinned and managed memory, which raw work on any stream may use. A destroyed buffer is
  /// held back until every GPU in use has been waited for, as `cudaFreeHost` would. An allocation
  /// makes that wait once about 256 MiB or 4,096 pinned buffers are held back. With `false` you
  /// promise to give the buffers only to Culvert's calls, such as `enqueue`, and they serve again
  /// when those are done.
  bool expects_raw_work = true;
};

/// What a pool holds, in bytes.
struct PoolUsage {
  std::size_t used = 0;      ///< Allocated and not freed.
  std::size_t reserved = 0;  ///< Taken from the system, `used` and `cached` included.
  std::size_t cached = 0;    ///< Freed, and kept in front of the pool for quick reuse.

  /// The part of `used` whose buffers are gone, but which work may still use.
  std::size_t held_back = 0;
};

/// Stream-ordered memory from a CUDA pool of its own, which keeps what is freed for reuse.
/// The process's default pool is left alone. See `builtin_pool` for the one that buffers use.
///
/// In front of it, each stream caches the blocks that only it used, or streams that it has joined:
/// up to 512, and 256 MiB of those below 8 MiB. Up to 4,096 pinned blocks are cached by the pool,
/// once the GPU is done with them. All caches hold at most a sixteenth of the device's memory, or
/// 256 MiB of pinned memory, or the keep limit if that is less. A block serves a request that is up
/// to about a fifth smaller or, from 8 MiB on, half its size. A tracker counts cached memory as
/// freed.
///
/// Caches are emptied by `trim()`, by `collect()`, before out-of-memory, and when an owned or
/// per-thread stream ends. A borrowed stream's also goes when other streams need the room.
/// `collect()` trims a pinned pool that has over 256 MiB unused.
///
/// Its memory goes back once its buffers are gone and their frees have run. If you free some by a
/// raw call, synchronize before you drop the resource.
///
/// With driver 580, `cudaMemPoolDestroy` soon after a free can crash or hang another thread's
/// synchronization. So up to 64 empty pools are kept for later resources, and each adds 20 ns to a
/// synchronization. A managed pool cannot be emptied, so the call that releases it sleeps for
/// 100 ms and then destroys it. These are destroyed at once, with raw CUDA's risk: the device's
/// current pool, a pinned one after `native` or `grant_access`, a shareable one that the driver
/// cannot trim, an `ImportedPool`, and all pools when addresses are short, as under `ulimit -v`.
class PoolResource final : public MemoryResource {
 public:
  /// Gives `cudaErrorNotSupported` where the system has no such pools or cannot use one, as under
  /// `ulimit -v`, and if some GPU cannot reach a pinned one.
  /// Each pool reserves much address space, so make few.
  static Result<std::shared_ptr<PoolResource>> create(PoolOptions options = {},
                                                      Location where = Location::current());

  CULVERT_DETAIL_INLINE ~PoolResource() override;

  /// @name See MemoryResource
  /// @{
  [[nodiscard]] MemoryKind kind() const noexcept override { return kind_; }
  [[nodiscard]] ReleaseMode release_mode() const noexcept override {
    return ReleaseMode::stream_ordered;
  }
  CULVERT_DETAIL_INLINE Result<void*> allocate(std::size_t bytes, cudaStream_t stream) override;
  CULVERT_DETAIL_INLINE void deallocate(void* memory, std::size_t /*bytes*/,
                                        cudaStream_t stream) noexcept override;
  CULVERT_DETAIL_INLINE void trim() noexcept override;
  /// @}

  /// See `PoolOptions::keep_limit`.
  Result<void> set_keep_limit(std::size_t bytes, Location where = Location::current());

  /// Lets kernels on `peer` read and write all of the pool's memory, now and later.
  Result<void> grant_access(Device peer, Location where = Location::current());

  /// What it holds now.
  Result<PoolUsage> usage(Location where = Location::current()) const;

  /// The device that it was made for.
  [[nodiscard]] Device device() const noexcept { return device_; }
  /// The handle, which stays the resource's.
  [[nodiscard]] cudaMemPool_t native() const noexcept {
    pool_->is_reusable = false;
    return pool_->handle;
  }

 private:
  PoolResource(detail::Ref<detail::Pool> pool, MemoryKind kind, Device device) noexcept
      : pool_(std::move(pool)), kind_(kind), device_(device) {
    detail::ResourceState& state = detail::state_of(*this);
    state.pool = pool_.get();
    state.is_builtin = true;
  }

  template <class Calls>
  static Result<void> checked(const detail::Call& call, Calls&& calls) {
    if (detail::in_callback()) return call.fail(cudaErrorNotPermitted);
    const detail::RelaxedScope relaxed;
    return call(calls());
  }

  detail::Ref<detail::Pool> pool_;
  MemoryKind kind_;
  Device device_;
};

/// @cond
std::string culvert_describe(const PoolOptions& options);
std::string culvert_describe(PoolUsage usage);
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/resource/pool_resource.ipp>
#endif

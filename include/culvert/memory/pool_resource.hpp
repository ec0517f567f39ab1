#pragma once

#include <culvert/core/detail/reclaim.hpp>
#include <culvert/core/device.hpp>
#include <culvert/memory/memory_resource.hpp>

#include <cstdint>
#include <limits>
#include <memory>

namespace culvert {

/// For `PoolResource::create`.
struct PoolOptions {
  DeviceChoice device{};  ///< Where the memory is or, if pinned, which GPU it is near.
  MemoryKind kind = MemoryKind::device;  ///< `device` or `pinned`.
  /// Freed memory beyond this many bytes goes back to the system at the next synchronization.
  std::size_t keep_limit = std::numeric_limits<std::size_t>::max();
};

/// What a pool holds, in bytes.
struct PoolUsage {
  std::size_t used = 0;      ///< Allocated and not freed.
  std::size_t reserved = 0;  ///< Taken from the system, `used` included.
};

namespace detail {

struct Pool final : Block, Cache {
  explicit Pool(CUmemoryPool pool) : handle(pool) {
    auto& caches = process().parts.get<Caches>();
    const std::scoped_lock lock{caches.mutex};
    caches.all.push_back(this);
  }
  ~Pool() override {
    auto& caches = process().parts.get<Caches>();
    const std::scoped_lock lock{caches.mutex};
    caches.all.erase(this);
    report_release(driver().MemPoolDestroy(handle), "destroying a memory pool");
  }

  CUresult read(PoolUsage& usage) const noexcept {
    cuuint64_t used = 0;
    cuuint64_t reserved = 0;
    CUresult status = driver().MemPoolGetAttribute(handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
    if (status == CUDA_SUCCESS) {
      status =
          driver().MemPoolGetAttribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    }
    usage = {used, reserved};
    return status;
  }

  std::size_t shrink() noexcept override {
    const RelaxedScope relaxed;
    PoolUsage usage;
    driver().MemPoolTrimTo(handle, 0);
    return read(usage) == CUDA_SUCCESS && usage.reserved > usage.used ? usage.reserved - usage.used
                                                                      : 0;
  }

  CUmemoryPool handle;
};

}  // namespace detail

/// Stream-ordered memory from a CUDA pool of its own, which keeps what is freed for reuse.
/// The process's default pool is left alone. See `builtin_pool` for the one that buffers use.
class PoolResource final : public MemoryResource {
 public:
  /// Gives `cudaErrorNotSupported` where the device has no such pools.
  /// Each pool reserves much address space, so make few.
  static Result<std::shared_ptr<PoolResource>> create(PoolOptions options = {},
                                                      Location where = Location::current()) {
    const detail::Call call{"PoolResource::create", where};
    if (options.kind != MemoryKind::device && options.kind != MemoryKind::pinned) {
      return call.invalid({"a pool holds device or pinned memory, not ", to_string(options.kind)});
    }
    CULVERT_ASSIGN(const detail::Context* context, detail::chosen_context(options.device, call));
    const Device device{context->device};
    CULVERT_ASSIGN(const int supported, device.attribute(cudaDevAttrMemoryPoolsSupported, where));
    if (supported == 0)
      return call.fail(cudaErrorNotSupported, {"this device has no memory pools"});

    const bool pinned = options.kind == MemoryKind::pinned;
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device.native()};
    if (pinned) {
      CULVERT_ASSIGN(const int node, device.attribute(cudaDevAttrHostNumaId, where));
      properties.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, node < 0 ? 0 : node};
    }

    const detail::RelaxedScope relaxed;
    detail::ContextScope scope;
    CULVERT_TRY(call(scope.enter(context->handle)));
    CUmemoryPool handle = nullptr;
    const CUresult status =
        detail::with_reclaim([&] { return detail::driver().MemPoolCreate(&handle, &properties); });
    if (pinned && status == CUDA_ERROR_INVALID_VALUE) {
      return call.fail(cudaErrorNotSupported, {"this system has no pools of pinned memory"});
    }
    CULVERT_TRY(call(status));
    std::shared_ptr<PoolResource> pool{
        new PoolResource{detail::make_block<detail::Pool>(handle), options.kind, device}};
    CULVERT_TRY(pool->set_keep_limit(options.keep_limit, where));
    // Otherwise an allocation may make its stream wait for another stream's free, and deadlock.
    int off = 0;
    CULVERT_TRY(call(detail::driver().MemPoolSetAttribute(
        handle, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &off)));
    if (pinned) {
      CULVERT_ASSIGN(const int devices, Device::count(where));
      for (int other = 0; other < devices; ++other) {
        const Result<void> granted = pool->grant_access(Device{other}, where);
        if (other == device.native()) CULVERT_TRY(granted);
      }
    }
    return pool;
  }

  /// @name See MemoryResource
  /// @{
  [[nodiscard]] MemoryKind kind() const noexcept override { return kind_; }
  [[nodiscard]] ReleaseMode release_mode() const noexcept override {
    return ReleaseMode::stream_ordered;
  }
  Result<void*> allocate(std::size_t bytes, cudaStream_t stream) override {
    const detail::RelaxedScope relaxed;
    CUdeviceptr memory = 0;
    CULVERT_TRY(detail::Call{"PoolResource::allocate", Location::current()}(
        detail::driver().MemAllocFromPoolAsync(&memory, bytes, pool_->handle, stream)));
    return detail::to_pointer(memory);
  }
  void deallocate(void* memory, std::size_t /*bytes*/, cudaStream_t stream) noexcept override {
    const detail::RelaxedScope relaxed;
    detail::report_release(detail::driver().MemFreeAsync(detail::address_of(memory), stream),
                           "freeing pool memory");
  }
  void trim() noexcept override {
    if (detail::in_callback()) return;
    detail::observe_finished_frees();
    pool_->shrink();
  }
  /// @}

  /// See `PoolOptions::keep_limit`.
  Result<void> set_keep_limit(std::size_t bytes, Location where = Location::current()) {
    cuuint64_t limit = bytes;
    return checked({"PoolResource::set_keep_limit", where}, [&] {
      return detail::driver().MemPoolSetAttribute(pool_->handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                                  &limit);
    });
  }

  /// Lets kernels on `peer` read and write all of the pool's memory, now and later.
  Result<void> grant_access(Device peer, Location where = Location::current()) {
    const detail::Call call{"PoolResource::grant_access", where};
    CULVERT_TRY(detail::check_ordinal(peer.native(), call));
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, peer.native()},
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return checked(call,
                   [&] { return detail::driver().MemPoolSetAccess(pool_->handle, &access, 1); });
  }

  /// As the driver counts it.
  Result<PoolUsage> usage(Location where = Location::current()) const {
    PoolUsage usage;
    CULVERT_TRY(checked({"PoolResource::usage", where}, [&] { return pool_->read(usage); }));
    return usage;
  }

  /// The device that it was made for.
  [[nodiscard]] Device device() const noexcept { return device_; }
  /// The handle, which stays the resource's.
  [[nodiscard]] cudaMemPool_t native() const noexcept { return pool_->handle; }

 private:
  PoolResource(detail::Ref<detail::Pool> pool, MemoryKind kind, Device device) noexcept
      : pool_(std::move(pool)), kind_(kind), device_(device) {}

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
inline std::string culvert_describe(const PoolOptions& options) {
  return detail::text({"PoolOptions(", to_string(options.kind), " memory, keeping up to ",
                       options.keep_limit, " bytes, on ", to_string(options.device), ")"});
}
inline std::string culvert_describe(PoolUsage usage) {
  return detail::text({usage.used, " of ", usage.reserved, " reserved bytes used"});
}
/// @endcond

}  // namespace culvert

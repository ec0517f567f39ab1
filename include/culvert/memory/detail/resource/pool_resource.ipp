#pragma once

#include <culvert/memory/pool_resource.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

enum class PoolSupport : unsigned char { none, doubtful, sure };

inline Result<PoolSupport> pool_support(const Context& context, bool pinned, const Call& call) {
  const Device device{context.device};
  CULVERT_DETAIL_ASSIGN(const int pools,
                        device.attribute(cudaDevAttrMemoryPoolsSupported, call.where));
  if (pools == 0) return PoolSupport::none;
  if (pinned) {
    // cudaDevAttrHostNumaMemoryPoolsSupported, which older drivers lack although they have such
    // pools.
    const Result<int> on_host = device.attribute(static_cast<cudaDeviceAttr>(142), call.where);
    CULVERT_DETAIL_ASSIGN(const int integrated,
                          device.attribute(cudaDevAttrIntegrated, call.where));
    // Jetson Orin creates a host pool that it cannot use, and a grant may fail only when it is
    // used.
    if (!on_host || *on_host == 0 || integrated != 0 || context.has_peers)
      return PoolSupport::doubtful;
  }
  // A pool reserves about twice the GPU's memory in addresses.
  return has_address_limit() ? PoolSupport::doubtful : PoolSupport::sure;
}

/// Sets what makes a pool managed or shareable, if `options` ask for that and the device has it.
inline Result<void> add_pool_features(CUmemPoolProps& properties, const PoolOptions& options,
                                      Device device, const Call& call) {
  if (options.kind == MemoryKind::managed) {
    CULVERT_DETAIL_ASSIGN(const int concurrent,
                          device.attribute(cudaDevAttrConcurrentManagedAccess, call.where));
    if (concurrent == 0)
      return call.fail(cudaErrorNotSupported, {"this device has no pools of managed memory"});
    // CU_MEM_ALLOCATION_TYPE_MANAGED, which older toolkits lack. With no location, as
    // `cudaMallocManaged` has none, pages go to whoever touches them.
    properties.allocType = static_cast<CUmemAllocationType>(2);
    properties.location = {};
  }
  if (!options.shareable) return {};
  CULVERT_DETAIL_ASSIGN(const int handles,
                        device.attribute(cudaDevAttrMemoryPoolSupportedHandleTypes, call.where));
  properties.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  if ((handles & static_cast<int>(properties.handleTypes)) != 0) return {};
  return call.fail(cudaErrorNotSupported,
                   {"this system cannot share a pool by a file descriptor: use a PlainResource"});
}

/// Fails if `pool` cannot allocate, unless the GPU is simply full.
inline CUresult try_out(CUmemoryPool pool, bool pinned, Context& context) noexcept {
  CUstream idle = nullptr;
  if (const CUresult status = get_private_stream(context, idle)) return status;
  CUdeviceptr memory = 0;
  CUresult status = detail::with_addresses(
      [&] { return driver().MemAllocFromPoolAsync(&memory, 1, pool, idle); });
  if (status == CUDA_ERROR_OUT_OF_MEMORY && !pinned) {
    constexpr std::size_t room_for_a_chunk = std::size_t{64} << 20;
    MemoryInfo info;
    if (driver().MemGetInfo(&info.free, &info.total) == CUDA_SUCCESS &&
        info.free < room_for_a_chunk)
      return CUDA_SUCCESS;
  }
  if (status == CUDA_SUCCESS) status = driver().MemFreeAsync(memory, idle);
  return status == CUDA_SUCCESS ? driver().StreamSynchronize(idle) : status;
}

/// What makes the defaults fall back to plain memory, unless the context is lost.
CULVERT_DETAIL_COLD inline Error unusable_pool(CUresult status, Pieces why, const Call& call) {
  if (is_lost(status)) return call.fail(to_runtime(status));
  return call.fail(cudaErrorNotSupported,
                   {text(why), " (", cudaGetErrorString(to_runtime(status)), ")",
                    has_address_limit() ? "; the address space is limited, as by ulimit -v" : "",
                    ": use a PlainResource"});
}

}  // namespace detail

CULVERT_DETAIL_BODY Result<std::shared_ptr<PoolResource>> PoolResource::create(PoolOptions options,
                                                                               Location where) {
  const detail::Call call{"PoolResource::create", where};
  if (options.kind == MemoryKind::host)
    return call.invalid({"a pool holds device, pinned or managed memory, not host"});
  if (options.shareable && options.kind != MemoryKind::device)
    return call.invalid({"a shareable pool holds device memory, not ", to_string(options.kind)});
  const auto setting = detail::EnvironmentValue::of("CULVERT_STREAM_CACHE");
  CULVERT_DETAIL_ASSIGN(const bool shelves, detail::wants_shelves(setting, call));
  CULVERT_DETAIL_ASSIGN(detail::Context* const context, detail::any_context(options.device, call));
  const Device device{context->device};
  const bool pinned = options.kind == MemoryKind::pinned;
  CULVERT_DETAIL_ASSIGN(const auto support, detail::pool_support(*context, pinned, call));
  if (support == detail::PoolSupport::none) {
    return call.fail(cudaErrorNotSupported,
                     {"this device has no pools of ", to_string(options.kind), " memory"});
  }
  const bool doubtful = support == detail::PoolSupport::doubtful;
  constexpr const char* unusable = "a memory pool cannot be used here";

  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device.native()};
  if (pinned) {
    CULVERT_DETAIL_ASSIGN(const int node, device.attribute(cudaDevAttrHostNumaId, where));
    properties.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, node < 0 ? 0 : node};
  }
  CULVERT_DETAIL_TRY(detail::add_pool_features(properties, options, device, call));

  const detail::RelaxedScope relaxed;
  detail::ContextScope scope;
  CULVERT_DETAIL_TRY(call(scope.enter(context->handle)));
  CUmemoryPool handle = detail::process_part<detail::SparePools>().take(properties);
  const auto make = [&] {
    return detail::with_addresses(
        [&] { return detail::driver().MemPoolCreate(&handle, &properties); });
  };
  const CUresult status = handle != nullptr ? CUDA_SUCCESS : detail::with_reclaim(make);
  if (options.kind != MemoryKind::device && status == CUDA_ERROR_INVALID_VALUE) {
    return call.fail(cudaErrorNotSupported,
                     {"this system has no pools of ", to_string(options.kind), " memory"});
  }
  if (doubtful && status != CUDA_SUCCESS) return detail::unusable_pool(status, {unusable}, call);
  CULVERT_DETAIL_TRY(call(status));
  std::shared_ptr<PoolResource> pool{new PoolResource{
      detail::listed(detail::make_block<detail::Pool>(handle, properties)), options.kind, device}};
  MemoryInfo memory;
  CULVERT_DETAIL_TRY(call(detail::driver().MemGetInfo(&memory.free, &memory.total)));
  pool->pool_->has_shelves = shelves;
  pool->pool_->expects_raw_work = options.expects_raw_work;
  constexpr std::size_t most_pinned = std::size_t{256} << 20;  // The rest of the system needs it.
  pool->pool_->most_shelved = pinned ? most_pinned : memory.total / 16;
  if (pinned) pool->pool_->most_unused = most_pinned;
  CULVERT_DETAIL_TRY(pool->set_keep_limit(options.keep_limit, where));
  // Otherwise an allocation may make its stream wait for another stream's free, and deadlock.
  int off = 0;
  CULVERT_DETAIL_TRY(call(detail::driver().MemPoolSetAttribute(
      handle, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &off)));
  if (pinned) {
    CULVERT_DETAIL_ASSIGN(const int devices, Device::count(where));
    for (int other = 0; other < devices; ++other) {
      const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, other},
                                   CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      if (const CUresult granted = detail::driver().MemPoolSetAccess(handle, &access, 1)) {
        return detail::unusable_pool(granted, {"device ", other, " cannot reach a pinned pool"},
                                     call);
      }
    }
  }
  if (const CUresult tried = doubtful ? detail::try_out(handle, pinned, *context) : CUDA_SUCCESS) {
    return detail::unusable_pool(tried, {unusable}, call);
  }
  return pool;
}

CULVERT_DETAIL_INLINE PoolResource::~PoolResource() {
  if (pool_->shelved.sum() != 0) detail::evict_from_caches(detail::Eviction::room);
}

CULVERT_DETAIL_INLINE Result<void*> PoolResource::allocate(std::size_t bytes, cudaStream_t stream) {
  const detail::RelaxedScope relaxed;
  CUdeviceptr memory = 0;
  const CUresult status = detail::with_addresses([&] {
    return detail::driver().MemAllocFromPoolAsync(&memory, bytes, pool_->handle, stream);
  });
  CULVERT_DETAIL_TRY(detail::Call{"PoolResource::allocate", Location::current()}(status));
  return detail::to_pointer(memory);
}

CULVERT_DETAIL_INLINE void PoolResource::deallocate(void* memory, std::size_t /*bytes*/,
                                                    cudaStream_t stream) noexcept {
  pool_->give_back(memory, stream);
}

CULVERT_DETAIL_INLINE void PoolResource::trim() noexcept {
  if (detail::in_callback()) return;
  detail::sweep(detail::Sweep::full);
  detail::evict_from_caches(detail::Eviction::spares);
  detail::sweep(detail::Sweep::full);
  detail::observe_finished_frees();
  pool_->evict(detail::Eviction::system);
}

CULVERT_DETAIL_BODY Result<void> PoolResource::set_keep_limit(std::size_t bytes, Location where) {
  cuuint64_t limit = bytes;
  CULVERT_DETAIL_TRY(checked({"PoolResource::set_keep_limit", where}, [&] {
    return detail::driver().MemPoolSetAttribute(pool_->handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                                &limit);
  }));
  if (bytes < pool_->keep_limit.exchange(bytes)) {
    ++pool_->era;
    pool_->shelved.revoke_grants();
    detail::evict_from_caches(detail::Eviction::spares);
    detail::sweep(detail::Sweep::full);
  }
  return {};
}

CULVERT_DETAIL_BODY Result<void> PoolResource::grant_access(Device peer, Location where) {
  const detail::Call call{"PoolResource::grant_access", where};
  CULVERT_DETAIL_TRY(detail::check_ordinal(peer.native(), call));
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, peer.native()},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return checked(call, [&] { return detail::driver().MemPoolSetAccess(native(), &access, 1); });
}

CULVERT_DETAIL_BODY Result<PoolUsage> PoolResource::usage(Location where) const {
  PoolUsage usage;
  CULVERT_DETAIL_TRY(checked({"PoolResource::usage", where}, [&] {
    return detail::read_pool(pool_->handle, usage.used, usage.reserved);
  }));
  const std::size_t shelved = pool_->shelved.sum();
  usage.cached = shelved < usage.used ? shelved : usage.used;  // Other threads may be at work.
  usage.used -= usage.cached;
  usage.held_back = pool_->held_back;
  return usage;
}

CULVERT_DETAIL_BODY std::string culvert_describe(const PoolOptions& options) {
  return detail::text({"PoolOptions(", to_string(options.kind), " memory, keeping up to ",
                       options.keep_limit, " bytes, on ", to_string(options.device),
                       options.shareable ? ", shareable" : "",
                       options.expects_raw_work ? ")" : ", no raw work)"});
}

CULVERT_DETAIL_BODY std::string culvert_describe(PoolUsage usage) {
  return detail::text(
      {usage.used, " of ", usage.reserved, " reserved bytes used",
       usage.cached != 0 ? detail::text({", ", usage.cached, " cached"}) : "",
       usage.held_back != 0 ? detail::text({", ", usage.held_back, " held back"}) : ""});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

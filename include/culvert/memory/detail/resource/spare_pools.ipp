#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/detail/platform.hpp>
#include <culvert/memory/detail/resource/spare_pools.hpp>

#include <chrono>
#include <thread>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline void destroy_pool(CUmemoryPool pool) noexcept {
  report_release(driver().MemPoolDestroy(pool), "destroying a memory pool");
}

/// Whether the user may have made it the one that `cudaMallocAsync` and its kin draw from. Only
/// destroying it gives that role back to the default pool.
inline bool may_be_current(const SparePools::Spare& pool) noexcept {
  const CUmemLocation& place = pool.properties.location;
  if (place.type != CU_MEM_LOCATION_TYPE_DEVICE) return !pool.is_reusable;
  CUmemoryPool current = nullptr;
  return driver().DeviceGetMemPool(&current, place.id) != CUDA_SUCCESS || current == pool.handle;
}

inline void restore_defaults(CUmemoryPool pool) noexcept {
  cuuint64_t none = 0;
  int on = 1;
  driver().MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &none);
  driver().MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &none);
  driver().MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES, &on);
  driver().MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, &on);
}

CULVERT_DETAIL_BODY CUresult read_pool(CUmemoryPool pool, std::size_t& used,
                                       std::size_t& reserved) noexcept {
  cuuint64_t counts[2]{};
  CUresult status = driver().MemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, counts);
  if (status == CUDA_SUCCESS) {
    status = driver().MemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, counts + 1);
  }
  used = counts[0];
  reserved = counts[1];
  return status;
}

CULVERT_DETAIL_BODY void drain_pool(CUmemoryPool pool) noexcept {
  cuuint64_t nothing = 0;
  driver().MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &nothing);
  driver().MemPoolTrimTo(pool, 0);
}

CULVERT_DETAIL_BODY CUmemoryPool SparePools::take(const CUmemPoolProps& properties) noexcept {
  const std::scoped_lock lock{mutex_};
  for (std::size_t i = spares_.size(); i-- != 0;) {
    const auto [handle, made, is_reusable] = spares_[i];
    if (is_reusable && made.handleTypes == properties.handleTypes &&
        made.location.type == properties.location.type &&
        made.location.id == properties.location.id) {
      spares_.erase_at(i);
      return handle;
    }
  }
  return nullptr;
}

CULVERT_DETAIL_BODY void SparePools::retire(Spare pool) noexcept {
  drain_pool(pool.handle);
  if (is_managed(pool.properties)) {
    // The crash has been seen only soon after a pool's last free. The wait is here because no later
    // call may come.
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
    return detail::destroy_pool(pool.handle);
  }
  std::size_t used = 0;
  std::size_t reserved = 0;
  const bool is_shareable = pool.properties.handleTypes != CU_MEM_HANDLE_TYPE_NONE;
  // Some drivers cannot trim a shareable pool.
  if (read_pool(pool.handle, used, reserved) != CUDA_SUCCESS || (is_shareable && reserved != 0) ||
      has_address_limit() || detail::may_be_current(pool)) {
    return detail::destroy_pool(pool.handle);
  }
  if (is_shareable || reserved != 0) pool.is_reusable = false;
  detail::restore_defaults(pool.handle);
  {
    const std::scoped_lock lock{mutex_};
    spares_.push_back(pool);
  }
  shrink_to(most);
}

CULVERT_DETAIL_BODY void SparePools::shrink_to(std::size_t count) noexcept {
  for (std::unique_lock lock{mutex_}; spares_.size() > count; lock.lock()) {
    CUmemoryPool const oldest = spares_[0].handle;
    spares_.erase_at(0);
    lock.unlock();
    detail::destroy_pool(oldest);
  }
}

CULVERT_DETAIL_BODY bool SparePools::give_up_addresses() noexcept {
  if (const std::scoped_lock lock{mutex_}; spares_.empty()) return false;
  constexpr std::size_t room_for_a_pool = std::size_t{1} << 40;
  CUdeviceptr trial = 0;
  if (driver().MemAddressReserve(&trial, room_for_a_pool, 0, 0, 0) == CUDA_SUCCESS) {
    report_release(driver().MemAddressFree(trial, room_for_a_pool), "freeing addresses");
    return false;
  }
  shrink_to(0);
  return true;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/detail/platform.hpp>
#include <culvert/memory/detail/resource/spare_pools.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline void destroy_pool(CUmemoryPool pool) noexcept {
  report_release(driver().MemPoolDestroy(pool), "destroying a memory pool");
}

/// Whether the user may have made it the one that `cudaMallocAsync` and its kin draw from. Only
/// destroying it gives that role back to the default pool.
inline bool may_be_current(const SparePools::Spare& pool) noexcept {
  if (pool.is_reusable) return false;
  const CUmemLocation& place = pool.properties.location;
  CUmemoryPool current = nullptr;
  return place.type != CU_MEM_LOCATION_TYPE_DEVICE ||
         driver().DeviceGetMemPool(&current, place.id) != CUDA_SUCCESS || current == pool.handle;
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
    if (is_reusable && made.allocType == properties.allocType &&
        made.handleTypes == properties.handleTypes &&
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
  std::size_t used = 0;
  std::size_t reserved = 0;
  const bool is_shareable = pool.properties.handleTypes != CU_MEM_HANDLE_TYPE_NONE;
  // Some drivers cannot trim a shareable pool.
  if (read_pool(pool.handle, used, reserved) != CUDA_SUCCESS || (is_shareable && reserved != 0) ||
      has_address_limit() || detail::may_be_current(pool)) {
    return detail::destroy_pool(pool.handle);
  }
  if (is_shareable || used != 0) pool.is_reusable = false;
  cuuint64_t reset = 0;
  driver().MemPoolSetAttribute(pool.handle, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &reset);
  driver().MemPoolSetAttribute(pool.handle, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &reset);
  {
    const std::scoped_lock lock{mutex_};
    spares_.push_back(pool);
  }
  shrink_to(most);
}

CULVERT_DETAIL_BODY bool SparePools::shrink_to(std::size_t count) noexcept {
  bool any = false;
  for (std::unique_lock lock{mutex_}; spares_.size() > count; lock.lock()) {
    CUmemoryPool const oldest = spares_[0].handle;
    spares_.erase_at(0);
    lock.unlock();
    detail::destroy_pool(oldest);
    any = true;
  }
  return any;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/memory/detail/resource/pool.hpp>

#include <string_view>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Pool::~Pool() {
  Ref<Cache>::adopt(idle_shelf);
  process_part<SparePools>().retire({handle, properties, is_reusable});
}

CULVERT_DETAIL_BODY Readiness Pool::poll() noexcept {
  if (frees_.are_done()) return Readiness::ready;
  if (keep_limit.exchange(0) != 0) drain_pool(handle);  // Nobody can trim it any more.
  return Readiness::waiting;
}

CULVERT_DETAIL_BODY bool Pool::may_shelve(std::size_t bytes) const noexcept {
  if (!has_shelves || bytes > most_shelved) return false;
  // A shelved block holds on to the whole chunk that it lies in, so compare the reserved bytes.
  const std::size_t limit = keep_limit.load(std::memory_order_relaxed);
  std::size_t used = 0;
  std::size_t reserved = 0;
  return limit == unbounded ||
         (read_pool(handle, used, reserved) == CUDA_SUCCESS && reserved <= limit);
}

CULVERT_DETAIL_BODY bool Pool::add_shelved(std::size_t shelf, std::size_t bytes) noexcept {
  const std::size_t limit = keep_limit.load(std::memory_order_relaxed);
  if (shelved.add(shelf, bytes, limit < most_shelved ? limit : most_shelved)) return true;
  is_crowded.store(true, std::memory_order_relaxed);
  return false;
}

CULVERT_DETAIL_BODY void Pool::give_back(void* memory, CUstream stream) noexcept {
  const RelaxedScope relaxed;
  report_release(driver().MemFreeAsync(address_of(memory), stream), "freeing pool memory");
  if (!lasting) frees_.note(stream);
}

CULVERT_DETAIL_BODY std::size_t Pool::shrink(Cache& self, Eviction eviction) noexcept {
  auto& pool = static_cast<Pool&>(self);
  if (eviction == Eviction::idle) pool.frees_.await(LatestFences::Among::users_contexts);
  std::size_t used = 0;
  std::size_t reserved = 0;
  if (eviction == Eviction::idle && pool.most_unused != unbounded) {
    const RelaxedScope relaxed;
    if (read_pool(pool.handle, used, reserved) != CUDA_SUCCESS || reserved <= pool.most_unused)
      return 0;
    observe_finished_frees();
    if (read_pool(pool.handle, used, reserved) == CUDA_SUCCESS)
      driver().MemPoolTrimTo(pool.handle, reserved - used > pool.most_unused ? 0 : reserved);
  }
  if (eviction != Eviction::system) return 0;
  const RelaxedScope relaxed;
  driver().MemPoolTrimTo(pool.handle, 0);
  if (read_pool(pool.handle, used, reserved) != CUDA_SUCCESS) return 0;
  return reserved > used ? reserved - used : 0;
}

CULVERT_DETAIL_BODY Result<bool> wants_shelves(EnvironmentValue setting, const Call& call) {
  if (!setting.is_set())
    return !is_under_sanitizer();  // To that, cached memory is still allocated.
  if (setting.is_on() || setting.is_off()) return setting.is_on();
  return call.invalid({"CULVERT_STREAM_CACHE is \"", setting.value(), "\", but must be on or off"});
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

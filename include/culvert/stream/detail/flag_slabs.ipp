#pragma once

#include <culvert/stream/detail/flag_slabs.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY FlagSlab::~FlagSlab() {
  report_release(driver().MemFreeHost(memory), "freeing flags");
}

CULVERT_DETAIL_BODY CUresult FlagSlabs::take(Context& home, void*& slot) {
  while ((slot = take_spare()) == nullptr) {
    // Flags whose work has ended are a cheaper source than a new slab.
    sweep(Sweep::quick);
    if ((slot = take_spare()) != nullptr) break;
    if (const CUresult status = with_reclaim([&] { return grow(home); })) return status;
  }
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY void FlagSlabs::give_back(void* slot) noexcept {
  const std::scoped_lock lock{mutex_};
  spare_.push_back(slot);  // `grow` has made the room.
}

CULVERT_DETAIL_BODY std::size_t FlagSlabs::park_unused(Cache& self, Eviction eviction) noexcept {
  auto& flags = static_cast<FlagSlabs&>(self);
  const std::scoped_lock lock{flags.mutex_};
  if (eviction != Eviction::idle || flags.spare_.size() != flags.slabs_.size() * slab_slots)
    return 0;
  flags.spare_.clear();
  for (Ref<FlagSlab>& slab : flags.slabs_) park(*slab.detach());
  flags.slabs_.clear();
  return 0;
}

CULVERT_DETAIL_BODY void* FlagSlabs::take_spare() noexcept {
  const std::scoped_lock lock{mutex_};
  if (spare_.empty()) return nullptr;
  void* const slot = spare_.back();
  spare_.pop_back();
  return slot;
}

CULVERT_DETAIL_BODY CUresult FlagSlabs::grow(Context& home) {
  void* slab = nullptr;
  const CUresult status = run_in(home, [&] {
    return driver().MemHostAlloc(&slab, slot_bytes * slab_slots,
                                 CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  });
  if (status != CUDA_SUCCESS) return status;
  if (!listed_.exchange(true)) process_part<Caches>().add(*this);
  const std::scoped_lock lock{mutex_};
  slabs_.push_back(make_block<FlagSlab>(home, slab));
  spare_.reserve(slabs_.size() * slab_slots);
  for (std::size_t i = slab_slots; i-- != 0;) {
    spare_.push_back(static_cast<std::byte*>(slab) + i * slot_bytes);
  }
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY FlagBlock::FlagBlock(Context& owner) noexcept : Tracked(&owner) {
  residence = Residence::pinned;
  is_flag = true;
  serial = next_serial();
}

CULVERT_DETAIL_BODY FlagBlock::~FlagBlock() {
  entry.remove();
  if (slot != nullptr) context->parts.get<FlagSlabs>().give_back(slot);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

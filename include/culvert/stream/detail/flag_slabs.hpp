#pragma once

// The memory under flags. Value operations refuse pool memory, and freeing plain pinned memory
// waits for every kernel, so flags are carved from slabs, which `collect()` frees once no flag is
// left.

#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/reclaim.hpp>
#include <culvert/core/detail/tracked.hpp>

#include <cstddef>
#include <mutex>

namespace culvert::detail {

struct FlagSlab final : Block {
  FlagSlab(Context& owner, void* start) noexcept : Block(&owner), memory(start) {}
  ~FlagSlab() override { report_release(driver().MemFreeHost(memory), "freeing flags"); }
  Readiness poll() noexcept override { return Readiness::blocking; }

  void* memory;
};

/// One for each context.
class FlagSlabs final : Cache {
 public:
  static constexpr Part part = Part::flags;

  CUresult take(Context& context, void*& slot) {
    while ((slot = take_spare()) == nullptr) {
      // Flags whose work has ended are a cheaper source than a new slab.
      sweep(Sweep::full);
      if ((slot = take_spare()) != nullptr) break;
      if (const CUresult status = with_reclaim([&] { return grow(context); })) return status;
    }
    return CUDA_SUCCESS;
  }

  void give_back(void* slot) noexcept {
    const std::scoped_lock lock{mutex_};
    spare_.push_back(slot);  // `grow` has made the room.
  }

 private:
  /// A cache line, so that polling disturbs no other.
  static constexpr std::size_t slot_bytes = 64;
  static constexpr std::size_t slab_slots = 1024;

  std::size_t shrink() noexcept override { return 0; }

  void park_unused() noexcept override {
    const std::scoped_lock lock{mutex_};
    if (spare_.size() != slabs_.size() * slab_slots) return;
    spare_.clear();
    for (Ref<FlagSlab>& slab : slabs_) park(*slab.detach());
    slabs_.clear();
  }

  void* take_spare() noexcept {
    const std::scoped_lock lock{mutex_};
    if (spare_.empty()) return nullptr;
    void* const slot = spare_.back();
    spare_.pop_back();
    return slot;
  }

  CUresult grow(Context& context) {
    void* slab = nullptr;
    const CUresult status = run_in(context, [&] {
      return driver().MemHostAlloc(&slab, slot_bytes * slab_slots,
                                   CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    });
    if (status != CUDA_SUCCESS) return status;
    if (!listed_.exchange(true)) {
      auto& caches = process().parts.get<Caches>();
      const std::scoped_lock lock{caches.mutex};
      caches.all.push_back(this);
    }
    const std::scoped_lock lock{mutex_};
    slabs_.push_back(make_block<FlagSlab>(context, slab));
    spare_.reserve(slabs_.size() * slab_slots);
    for (std::size_t i = slab_slots; i-- != 0;) {
      spare_.push_back(static_cast<std::byte*>(slab) + i * slot_bytes);
    }
    return CUDA_SUCCESS;
  }

  std::mutex mutex_;  ///< Never held across a CUDA call.
  List<void*> spare_;
  List<Ref<FlagSlab>> slabs_;
  std::atomic<bool> listed_{false};
};

struct FlagBlock final : Tracked {
  explicit FlagBlock(Context& owner) noexcept : Tracked(&owner) {
    residence = Residence::pinned;
    serial = process().allocations.fetch_add(1, std::memory_order_relaxed);
  }
  ~FlagBlock() override {
    if (slot != nullptr) context->parts.get<FlagSlabs>().give_back(slot);
  }

  void* slot = nullptr;
};

}  // namespace culvert::detail

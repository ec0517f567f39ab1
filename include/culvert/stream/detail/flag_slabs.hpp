#pragma once

// The memory under flags. Value operations refuse pool memory, and freeing plain pinned memory
// waits for every kernel, so flags are carved from slabs, which `collect()` frees once no flag is
// left.

#include <culvert/core/detail/list.hpp>
#include <culvert/lifetime/detail/address_index.hpp>
#include <culvert/lifetime/detail/reclaim.hpp>
#include <culvert/lifetime/detail/tracked.hpp>

#include <cstddef>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

struct FlagSlab final : Block {
  FlagSlab(Context& owner, void* start) noexcept : Block(&owner), memory(start) {}
  ~FlagSlab();
  static Readiness poll() noexcept { return Readiness::blocking; }

  void* memory;
};

/// One for each context.
class FlagSlabs final : public Cache {
 public:
  static constexpr char part[] = "FlagSlabs";

  FlagSlabs() noexcept : Cache(&park_unused) {}

  CUresult take(Context& home, void*& slot);

  void give_back(void* slot) noexcept;

 private:
  /// At least a cache line, so that polling one flag disturbs no other.
  static constexpr std::size_t slot_bytes = 256;  ///< The address index's granularity.
  static constexpr std::size_t slab_slots = 1024;

  static std::size_t park_unused(Cache& self, Eviction eviction) noexcept;

  void* take_spare() noexcept;

  CUresult grow(Context& home);

  std::mutex mutex_;  ///< Never held across a CUDA call.
  List<void*> spare_;
  List<Ref<FlagSlab>> slabs_;
  std::atomic<bool> listed_{false};
};

struct FlagBlock final : Tracked {
  explicit FlagBlock(Context& owner) noexcept;
  ~FlagBlock();

  void* slot = nullptr;
  AddressEntry entry;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/stream/detail/flag_slabs.ipp>
#endif

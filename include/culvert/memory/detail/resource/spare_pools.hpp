#pragma once

// CUDA pools whose resources are gone. With driver 580, destroying a pool can crash or hang a
// synchronization on another thread, a raw one too. So pools are emptied and kept instead.

#include <culvert/core/detail/driver.hpp>
#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/process.hpp>

#include <cstddef>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The pool's bytes as the driver counts them, so `used` includes what is on shelves.
CUresult read_pool(CUmemoryPool pool, std::size_t& used, std::size_t& reserved) noexcept;

/// Makes the pool give its memory back: now, and as each free ends.
void drain_pool(CUmemoryPool pool) noexcept;

/// Such a pool reports no memory once it is trimmed, yet holds it all until it is destroyed.
inline bool is_managed(const CUmemPoolProps& properties) noexcept {
  return properties.allocType != CU_MEM_ALLOCATION_TYPE_PINNED;
}

class SparePools {
 public:
  static constexpr char part[] = "SparePools";

  /// Each holds addresses for twice the GPU's memory, and adds 20 ns to every synchronization.
  /// Beyond this the oldest is destroyed.
  static constexpr std::size_t most = 64;

  struct Spare {
    CUmemoryPool handle = nullptr;
    CUmemPoolProps properties{};
    bool is_reusable = false;  ///< The user has neither changed it nor been given its handle.
  };

  /// A pool that was created with `properties`, or null.
  [[nodiscard]] CUmemoryPool take(const CUmemPoolProps& properties) noexcept;

  /// Drains the pool, and keeps it if it can. The host must have waited for its frees.
  void retire(Spare pool) noexcept;

  /// Destroys the oldest, until at most `count` are left.
  void shrink_to(std::size_t count) noexcept;

  /// Destroys them all if the process is short of addresses. False if that freed none.
  bool give_up_addresses() noexcept;

 private:
  std::mutex mutex_;
  List<Spare> spares_;
};

/// Runs `attempt`, which may reserve addresses, and again if it lacked those of the spares.
template <class Attempt>
CUresult with_addresses(Attempt&& attempt) {
  const CUresult status = attempt();
  const bool tries_again =
      status == CUDA_ERROR_OUT_OF_MEMORY && process_part<SparePools>().give_up_addresses();
  return tries_again ? attempt() : status;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/resource/spare_pools.ipp>
#endif

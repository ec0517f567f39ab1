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

class SparePools {
 public:
  static constexpr char part[] = "SparePools";

  /// Each holds on to addresses, about twice the GPU's memory. Beyond this the oldest is destroyed.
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

  /// Destroys the oldest, until at most `count` are left. Says whether it destroyed any.
  bool shrink_to(std::size_t count) noexcept;

 private:
  std::mutex mutex_;
  List<Spare> spares_;
};

/// Runs `attempt`, which creates a pool or allocates from one. If memory runs out, the spares'
/// addresses may be what is missing, so it destroys them and runs it again.
template <class Attempt>
CUresult with_addresses(Attempt&& attempt) {
  const CUresult status = attempt();
  if (status != CUDA_ERROR_OUT_OF_MEMORY || !process_part<SparePools>().shrink_to(0)) return status;
  return attempt();
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/resource/spare_pools.ipp>
#endif

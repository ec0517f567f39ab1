#pragma once

#include <culvert/core/detail/config.hpp>

#include <atomic>
#include <cstddef>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Keeps a sum under a limit, for threads that should not share a counter. Each share may move
/// freely below what it has been granted, and the grants add up to no more than the limit.
class Quota {
 public:
  /// `share` is any number that the caller sticks to. False if the sum would pass `limit`.
  [[nodiscard]] bool add(std::size_t share, std::size_t bytes, std::size_t limit) noexcept;
  void remove(std::size_t share, std::size_t bytes) noexcept {
    shares_[share % share_count].held.fetch_sub(bytes, std::memory_order_relaxed);
  }

  [[nodiscard]] std::size_t sum() const noexcept;

  /// Call it when the limit has fallen.
  void revoke_grants() noexcept;

 private:
  static constexpr std::size_t share_count = 32;

  struct alignas(64) Share {
    std::atomic<std::size_t> held{0};
    std::atomic<std::size_t> granted{0};
  };

  Share shares_[share_count];
  std::mutex mutex_;  ///< Held to change grants.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/resource/quota.ipp>
#endif

#pragma once

#include <culvert/lifetime/detail/lane.hpp>

#include <atomic>
#include <cstdint>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// For one kind of work, the fence behind the latest on each stream, until that is done.
class LatestFences {
 public:
  /// `users_contexts` are those that the user made, and may destroy after `collect()`.
  enum class Among : bool { all, users_contexts };

  /// Call it right after the work is enqueued on `stream`. If no fence can be recorded it waits for
  /// the work, which is less likely if you give it an `acquired` one.
  void note(CUstream stream, Ref<Fence> acquired = {}) noexcept;

  [[nodiscard]] bool are_done() noexcept;

  /// Waits for the work that was noted so far, and lets go of its fences.
  void await(Among among) noexcept;

 private:
  std::atomic<std::uint64_t> turns_{0};
  std::mutex mutex_;
  Positions latest_;  ///< By the driver's ids, since some of these streams have no lane.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/latest_fences.ipp>
#endif

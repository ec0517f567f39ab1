#pragma once

#include <culvert/core/detail/context.hpp>

#include <atomic>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// What this layer keeps for a green context.
class GreenContext {
 public:
  static constexpr char part[] = "GreenContext";

  /// For a call that was given one of its streams.
  static void add_lane(Context& green) noexcept;
  static void drop_lane(Context& green) noexcept { --green.parts.get<GreenContext>().lanes_; }

  /// Whether the user has destroyed it.
  static bool is_gone(Context& green) noexcept;

  /// Blocks until all work in it is done, if it still exists. That ruins the captures of its
  /// streams, so it gives `CUDA_ERROR_NOT_READY` beside one of Culvert's.
  static CUresult await(Context& green) noexcept;

  /// Destroys the witnesses that no lane needs, so that the user may destroy their contexts.
  static void drop_witnesses() noexcept;

  std::atomic<bool> has_allocated{false};

 private:
  std::mutex mutex_;
  std::atomic<int> lanes_{0};
  /// A buffer may outlast the context, whose handle then dangles. A stream that is left in it
  /// stays valid, and says so. Under `mutex_`.
  CUstream witness_ = nullptr;
  bool is_gone_ = false;  ///< Under `mutex_`.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/green_context.ipp>
#endif

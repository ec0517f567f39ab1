#pragma once

// The frees of one pool that the host has not yet synchronized with. Driver 580 crashes or hangs if
// a pool is destroyed with any, while another thread synchronizes.

#include <culvert/lifetime/detail/lane.hpp>

#include <atomic>
#include <cstdint>
#include <mutex>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

class PendingFrees {
 public:
  /// Call it right after a free on `stream`, in relaxed capture mode.
  void note(CUstream stream) noexcept;

  [[nodiscard]] bool are_done() noexcept;

  /// Waits for the frees in contexts that the user made, and lets go of their fences. After
  /// `collect()` such a context may be destroyed.
  void leave_users_contexts() noexcept;

 private:
  /// The fence behind one stream's latest free.
  struct Latest {
    unsigned long long stream;
    std::uint64_t turn;
    Ref<Fence> fence;
    bool is_primary = true;  ///< Its context.
  };

  std::atomic<std::uint64_t> turns_{0};
  std::mutex mutex_;
  List<Latest> latest_;
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/resource/pending_frees.ipp>
#endif

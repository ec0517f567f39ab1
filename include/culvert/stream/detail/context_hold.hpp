#pragma once

#include <culvert/lifetime/detail/tracked.hpp>

#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Keeps a context current while users' code runs. Unlike `ContextScope`s, holds may end in any
/// order, and on another thread, which then keeps its own context.
class ContextHold {
 public:
  ContextHold() = default;
  ContextHold(ContextHold&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  ContextHold& operator=(ContextHold&&) = delete;
  ~ContextHold() { end(); }

  [[nodiscard]] CUresult begin(const Context& context) noexcept;
  void end() noexcept;

  [[nodiscard]] bool began_on_another_thread() const noexcept {
    return state_.thread != 0 && state_.thread != thread_part<OfThread>().identity;
  }

 private:
  struct OfThread {
    static constexpr char part[] = "ContextHolds";

    std::uint64_t identity = 0;  ///< Unlike a thread's id, it is never reused.
    std::uint64_t newest = 0;
    int count = 0;
    CUcontext outside = nullptr;  ///< What was current before the first of them.
  };

  struct State {
    std::uint64_t thread = 0;  ///< Zero unless it has begun.
    std::uint64_t id = 0;
    std::uint64_t outer_id = 0;
    CUcontext outer = nullptr;
  };
  State state_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/stream/detail/context_hold.ipp>
#endif

#pragma once

#include <culvert/core/detail/context.hpp>
#include <culvert/core/detail/ref.hpp>
#include <culvert/lifetime/detail/exit_guard.hpp>

#include <atomic>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class Fence;

/// The unused fences of a context.
struct SpareFences {
  static constexpr char part[] = "SpareFences";

  std::mutex mutex;
  Fence* first = nullptr;
};

/// A point in a stream: a pooled event, which is never recorded again while it is shared.
class Fence final : public Counted {
 public:
  static CUresult acquire(Context& context, Ref<Fence>& fence) noexcept;

  /// Records into `fence`, which is replaced first if it is null or shared. A failure leaves
  /// `fence` unchanged.
  static CUresult record(Context& context, CUstream stream, Ref<Fence>& fence) noexcept;

  /// Destroys the pooled events of `context`.
  static void destroy_spares(Context& context) noexcept;

  CUresult record(CUstream stream) noexcept;

  /// Whether the work before it has finished, or never will.
  [[nodiscard]] bool is_done() noexcept;
  [[nodiscard]] bool is_known_done() const noexcept { return state_ >= State::done; }
  [[nodiscard]] bool is_lost_to_fault() const noexcept { return state_ == State::lost; }

  /// Makes later work on `stream` wait for this fence.
  CUresult hold_back(CUstream stream, unsigned flags = CU_EVENT_WAIT_DEFAULT) const noexcept;

  [[nodiscard]] CUevent event() const noexcept { return event_; }
  [[nodiscard]] const Context& context() const noexcept { return context_; }

  void drop() noexcept;

 private:
  enum class State : unsigned char { unrecorded, pending, done, lost };

  Fence(Context& context, CUevent event) noexcept : context_(context), event_(event) {}
  ~Fence() = default;

  Context& context_;
  CUevent event_;
  Fence* next_spare_ = nullptr;
  std::atomic<State> state_{State::unrecorded};
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/fence.ipp>
#endif

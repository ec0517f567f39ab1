#pragma once

#include <culvert/core/detail/context.hpp>
#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/ref.hpp>

#include <atomic>
#include <mutex>

namespace culvert::detail {

/// A point in a stream: a pooled event, which is never recorded again while it is shared.
class Fence final : public Counted {
 public:
  static CUresult acquire(Context& context, Ref<Fence>& fence) noexcept {
    Fence* spare = nullptr;
    {
      const std::scoped_lock lock{context.mutex};
      if (!context.spare_fences.empty()) {
        spare = context.spare_fences.back();
        context.spare_fences.pop_back();
      }
    }
    if (spare != nullptr) {
      spare->state_ = State::unrecorded;
      fence = Ref<Fence>{spare};
      return CUDA_SUCCESS;
    }
    CUevent event = nullptr;
    const CUresult status =
        run_in(context, [&] { return driver().EventCreate(&event, CU_EVENT_DISABLE_TIMING); });
    if (status == CUDA_SUCCESS) fence = Ref<Fence>::adopt(new Fence{context, event});
    return status;
  }

  /// Records into `fence`, which is replaced first if it is null or shared. On failure it is as
  /// it was.
  static CUresult record(Context& context, CUstream stream, Ref<Fence>& fence) noexcept {
    if (fence && !fence->is_shared()) return fence->record(stream);
    Ref<Fence> fresh;
    CUresult status = acquire(context, fresh);
    if (status == CUDA_SUCCESS) status = fresh->record(stream);
    if (status == CUDA_SUCCESS) fence = std::move(fresh);
    return status;
  }

  /// Destroys the pooled events of `context`.
  static void destroy_spares(Context& context) noexcept {
    std::unique_lock lock{context.mutex};
    const List<Fence*> spares = std::move(context.spare_fences);
    lock.unlock();
    for (Fence* fence : spares) {
      if (context.is_alive()) driver().EventDestroy(fence->event_);
      delete fence;
    }
  }

  CUresult record(CUstream stream) noexcept {
    const CUresult status = driver().EventRecord(event_, stream);
    if (status == CUDA_SUCCESS) state_.store(State::pending, std::memory_order_release);
    return status;
  }

  /// Whether the work before it has finished, or never will.
  [[nodiscard]] bool is_done() noexcept {
    if (state_.load(std::memory_order_acquire) == State::pending) {
      const RelaxedScope relaxed;
      CUresult status =
          context_.is_alive() ? driver().EventQuery(event_) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
      // Returns at once. Pools and compute-sanitizer learn of an order only from a synchronization.
      if (status == CUDA_SUCCESS) status = driver().EventSynchronize(event_);
      if (status == CUDA_SUCCESS) state_ = State::done;
      if (is_lost(status)) state_ = State::lost;
    }
    return is_known_done();
  }
  [[nodiscard]] bool is_known_done() const noexcept { return state_ >= State::done; }
  [[nodiscard]] bool is_lost_to_fault() const noexcept { return state_ == State::lost; }

  /// Makes later work on `stream` wait for it.
  CUresult hold_back(CUstream stream, unsigned flags = CU_EVENT_WAIT_DEFAULT) const noexcept {
    return is_known_done() ? CUDA_SUCCESS : driver().StreamWaitEvent(stream, event_, flags);
  }

  [[nodiscard]] CUevent event() const noexcept { return event_; }

  void drop() noexcept {
    if (!drop_was_last()) return;
    const std::scoped_lock lock{context_.mutex};
    context_.spare_fences.push_back(this);
  }

 private:
  enum class State : unsigned char { unrecorded, pending, done, lost };

  Fence(Context& context, CUevent event) noexcept : context_(context), event_(event) {}
  ~Fence() = default;

  Context& context_;
  CUevent event_;
  std::atomic<State> state_{State::unrecorded};
};

}  // namespace culvert::detail

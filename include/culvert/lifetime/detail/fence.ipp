#pragma once

#include <culvert/lifetime/detail/fence.hpp>
#include <culvert/lifetime/detail/wait_watcher.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY CUresult Fence::acquire(Context& context, Ref<Fence>& fence) noexcept {
  if (context.parent != nullptr) return acquire(*context.parent, fence);  // It may outlast this.
  Fence* spare = nullptr;
  {
    auto& spares = context.parts.get<SpareFences>();
    const std::scoped_lock lock{spares.mutex};
    spare = spares.first;
    if (spare != nullptr) spares.first = spare->next_spare_;
  }
  if (spare != nullptr) {
    spare->state_.store(State::unrecorded, std::memory_order_relaxed);
    fence = Ref<Fence>{spare};
    return CUDA_SUCCESS;
  }
  CUevent event = nullptr;
  const CUresult status =
      run_in(context, [&] { return driver().EventCreate(&event, CU_EVENT_DISABLE_TIMING); });
  if (status == CUDA_SUCCESS) fence = Ref<Fence>::adopt(new Fence{context, event});
  return status;
}

CULVERT_DETAIL_BODY CUresult Fence::record(Context& context, CUstream stream,
                                           Ref<Fence>& fence) noexcept {
  if (fence && !fence->is_shared()) return fence->record(stream);
  Ref<Fence> fresh;
  CUresult status = acquire(context, fresh);
  if (status == CUDA_SUCCESS) status = fresh->record(stream);
  if (status == CUDA_SUCCESS) fence = std::move(fresh);
  return status;
}

CULVERT_DETAIL_BODY void Fence::destroy_spares(Context& context) noexcept {
  auto& spares = context.parts.get<SpareFences>();
  std::unique_lock lock{spares.mutex};
  Fence* next = std::exchange(spares.first, nullptr);
  lock.unlock();
  while (next != nullptr) {
    Fence* const fence = std::exchange(next, next->next_spare_);
    if (context.is_alive()) driver().EventDestroy(fence->event_);
    delete fence;
  }
}

CULVERT_DETAIL_BODY CUresult Fence::record(CUstream stream) noexcept {
  const CUresult status = hot_driver().EventRecord(event_, stream);
  if (status == CUDA_SUCCESS) state_.store(State::pending, std::memory_order_release);
  return status;
}

CULVERT_DETAIL_BODY bool Fence::is_done() noexcept {
  if (state_.load(std::memory_order_acquire) == State::pending) {
    const RelaxedScope relaxed;
    CUresult status =
        context_.is_alive() ? driver().EventQuery(event_) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    // The event is done, so this returns at once. Pools and compute-sanitizer learn that work is
    // done only from a synchronization, not from a query.
    if (status == CUDA_SUCCESS) status = driver().EventSynchronize(event_);
    if (status == CUDA_SUCCESS) state_ = State::done;
    if (is_lost(status)) state_ = State::lost;
  }
  return is_known_done();
}

CULVERT_DETAIL_BODY CUresult Fence::hold_back(CUstream stream, unsigned flags) const noexcept {
  if (is_known_done()) return CUDA_SUCCESS;
  if (WaitWatcher* const watching = lifetimes().watcher) watching->note_hidden_wait();
  guard_thread_exit(stream);
  return driver().StreamWaitEvent(stream, event_, flags);
}

CULVERT_DETAIL_BODY void Fence::drop() noexcept {
  if (!drop_was_last()) return;
  auto& spares = context_.parts.get<SpareFences>();
  const std::scoped_lock lock{spares.mutex};
  next_spare_ = std::exchange(spares.first, this);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/core/detail/raw_call_listener.hpp>

#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY RawCallListener::Pause::Pause() noexcept
    : paused_(own().open_ != 0 ? &own() : nullptr) {
  if (paused_ == nullptr) return;
  paused_->reveal();
  ++paused_->pauses_;
}

CULVERT_DETAIL_BODY RawCallListener::Pause::~Pause() {
  if (paused_ == nullptr) return;
  --paused_->pauses_;
  paused_->hide();
}

CULVERT_DETAIL_BODY RawCallListener& RawCallListener::own() noexcept {
  return thread_part<RawCallListener>();
}

CULVERT_DETAIL_BODY void RawCallListener::open(bool has_peers) noexcept {
  ++open_;
  has_peers_ = has_peers;
  is_deaf_ = is_deaf_ || pauses_ != 0;
  if (!has_peers || begun_ != 0) return;
  begin();  // To learn whether it is deaf.
  static_cast<void>(end());
}

CULVERT_DETAIL_BODY void RawCallListener::begin() noexcept {
  ++begun_;
  hide();
}

CULVERT_DETAIL_BODY bool RawCallListener::end() noexcept {
  reveal();
  const bool has_heard = has_heard_;
  if (--begun_ == 0) has_heard_ = false;
  hide();
  return has_heard;
}

CULVERT_DETAIL_BODY void RawCallListener::hide() noexcept {
  if (begun_ == 0 || pauses_ != 0 || is_deaf_ || this_thread().hides_context) return;
  int device = 0;
  if (has_peers_) static_cast<void>(cudaGetDevice(&device));
  CUcontext top = nullptr;
  CUresult status = driver().CtxGetCurrent(&top);
  while (status == CUDA_SUCCESS && top != nullptr && depth_ != most_depth) {
    status = driver().CtxSetCurrent(nullptr);  // This pops the stack.
    if (status != CUDA_SUCCESS) break;
    hidden_[depth_++] = top;
    status = driver().CtxGetCurrent(&top);
  }
  is_deaf_ = status != CUDA_SUCCESS || top != nullptr || (has_peers_ && !keep_device(device));
  this_thread().hides_context = !is_deaf_;
  if (is_deaf_) restore();
}

CULVERT_DETAIL_BODY void RawCallListener::reveal() noexcept {
  if (!std::exchange(this_thread().hides_context, false)) return;
  CUcontext given = nullptr;
  driver().CtxGetCurrent(&given);
  has_heard_ = has_heard_ || given != nullptr;
  if (given != nullptr && depth_ != 0) driver().CtxSetCurrent(nullptr);
  restore();
}

CULVERT_DETAIL_BODY bool RawCallListener::keep_device(int device) noexcept {
  // Without a context the runtime falls back on its last `cudaSetDevice`, which starts a device.
  int own = 0;
  if (cudaGetDevice(&own) != cudaSuccess) return false;
  if (own == device) return true;
  if (!has_started(own) || !has_started(device) || cudaSetDevice(device) != cudaSuccess)
    return false;
  own_device_ = own;
  return driver().CtxSetCurrent(nullptr) == CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY void RawCallListener::restore() noexcept {
  if (own_device_ >= 0 && cudaSetDevice(std::exchange(own_device_, -1)) == cudaSuccess)
    driver().CtxSetCurrent(nullptr);
  while (depth_ != 0) driver().CtxPushCurrent(hidden_[--depth_]);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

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
  const auto device = [this] {
    int ordinal = 0;
    if (has_peers_) static_cast<void>(cudaGetDevice(&ordinal));
    return ordinal;
  };
  const int before = device();
  CUcontext top = nullptr;
  CUresult status = driver().CtxGetCurrent(&top);
  while (status == CUDA_SUCCESS && top != nullptr && depth_ != most_depth) {
    status = driver().CtxSetCurrent(nullptr);  // This pops the stack.
    if (status != CUDA_SUCCESS) break;
    hidden_[depth_++] = top;
    status = driver().CtxGetCurrent(&top);
  }
  this_thread().hides_context = true;
  if (status == CUDA_SUCCESS && top == nullptr && device() == before) return;
  this_thread().hides_context = false;
  is_deaf_ = true;
  while (depth_ != 0) driver().CtxPushCurrent(hidden_[--depth_]);
}

CULVERT_DETAIL_BODY void RawCallListener::reveal() noexcept {
  if (!std::exchange(this_thread().hides_context, false)) return;
  CUcontext given = nullptr;
  driver().CtxGetCurrent(&given);
  has_heard_ = has_heard_ || given != nullptr;
  if (depth_ != 0) driver().CtxSetCurrent(hidden_[--depth_]);
  while (depth_ != 0) driver().CtxPushCurrent(hidden_[--depth_]);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

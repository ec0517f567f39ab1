#pragma once

#include <culvert/lifetime/detail/fence.hpp>
#include <culvert/lifetime/detail/green_context.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY void GreenContext::add_lane(Context& green) noexcept {
  auto& self = green.parts.get<GreenContext>();
  const std::scoped_lock lock{self.mutex_};
  ++self.lanes_;
  if (self.witness_ != nullptr) return;
  run_in(green, [&self] {
    return driver().StreamCreateWithPriority(&self.witness_, CU_STREAM_NON_BLOCKING, 0);
  });
}

CULVERT_DETAIL_BODY bool GreenContext::is_gone(Context& green) noexcept {
  if (!green.base().is_alive()) return true;
  auto& self = green.parts.get<GreenContext>();
  const std::scoped_lock lock{self.mutex_};
  run_in(green.base(), [&self] {
    if (self.is_gone_ || self.witness_ == nullptr) return CUDA_SUCCESS;
    // Which error it gives depends on the driver, as does whether it can still be destroyed.
    const CUresult status = driver().StreamQuery(self.witness_);
    self.is_gone_ = status != CUDA_SUCCESS && status != CUDA_ERROR_NOT_READY;
    return self.is_gone_ ? driver().StreamDestroy(std::exchange(self.witness_, nullptr)) : status;
  });
  return self.is_gone_;
}

CULVERT_DETAIL_BODY CUresult GreenContext::await(Context& green) noexcept {
  if (is_gone(green)) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  return run_in(green.base(), [&green] {
    Ref<Fence> end;
    CUresult status = Fence::acquire(green.base(), end);
    if (status == CUDA_SUCCESS) {
      const CaptureBan ban{green};
      if (!ban) return CUDA_ERROR_NOT_READY;
      status = driver().GreenCtxRecordEvent(green.green, end->event());
    }
    return status == CUDA_SUCCESS ? driver().EventSynchronize(end->event()) : status;
  });
}

CULVERT_DETAIL_BODY void GreenContext::drop_witnesses() noexcept {
  for (Context* green = newest_context(); green != nullptr; green = green->next) {
    if (green->parent == nullptr || is_gone(*green)) continue;
    auto& self = green->parts.get<GreenContext>();
    const std::scoped_lock lock{self.mutex_};
    if (self.lanes_ != 0 || self.witness_ == nullptr) continue;
    run_in(*green->parent,
           [&self] { return driver().StreamDestroy(std::exchange(self.witness_, nullptr)); });
  }
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

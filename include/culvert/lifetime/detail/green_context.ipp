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
  return self.witness_ != nullptr &&
         is_lost(run_in(green.base(), [&self] { return driver().StreamQuery(self.witness_); }));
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
    if (green->parent == nullptr || !green->parent->is_alive()) continue;
    auto& self = green->parts.get<GreenContext>();
    const std::scoped_lock lock{self.mutex_};
    if (self.lanes_ != 0 || self.witness_ == nullptr) continue;
    // In a context that is gone this fails, and the witness goes on saying so.
    if (run_in(*green->parent, [&self] { return driver().StreamDestroy(self.witness_); }) ==
        CUDA_SUCCESS)
      self.witness_ = nullptr;
  }
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

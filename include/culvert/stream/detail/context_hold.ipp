#pragma once

#include <culvert/stream/detail/context_hold.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY CUresult ContextHold::begin(const Context& context) noexcept {
  const RawCallListener::Pause pause;
  CUcontext outer = nullptr;
  CUresult status = get_current_context(outer);
  if (status == CUDA_SUCCESS && outer != context.handle)
    status = driver().CtxSetCurrent(context.handle);
  if (status != CUDA_SUCCESS) return status;
  auto& thread = thread_part<OfThread>();
  if (thread.identity == 0) thread.identity = next_serial();
  if (thread.count++ == 0) thread.outside = outer;
  const std::uint64_t id = next_serial();
  state_ = {thread.identity, id, std::exchange(thread.newest, id), outer};
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY void ContextHold::end() noexcept {
  const State state = std::exchange(state_, {});
  auto& thread = thread_part<OfThread>();
  if (state.thread == 0 || state.thread != thread.identity || process().exiting) return;
  const RawCallListener::Pause pause;

  const bool is_newest = thread.newest == state.id;
  if (is_newest) thread.newest = state.outer_id;
  const bool is_last = --thread.count == 0;
  if (!is_newest && !is_last) return;
  auto* const outer = is_last ? thread.outside : state.outer;
  CUcontext current = nullptr;
  if (get_current_context(current) == CUDA_SUCCESS && current != outer)
    driver().CtxSetCurrent(outer);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

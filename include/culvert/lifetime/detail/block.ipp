#pragma once

#include <culvert/lifetime/detail/block.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Readiness try_release(Block& block, Readiness worst) noexcept {
  ContextScope scope;
  if (block.context != nullptr) {
    // After cudaDeviceReset the handles dangle. Forgetting them is all that is safe.
    if (!block.context->is_alive()) {
      leak(block);
      return Readiness::ready;
    }
    // A green context may be current to one thread only, and releases are made on any.
    CUcontext home = block.context->handle;
    if (CUcontext current = nullptr;
        block.context->parent != nullptr &&
        (get_current_context(current) != CUDA_SUCCESS || current != home))
      home = block.context->parent->handle;
    if (scope.enter(home) != CUDA_SUCCESS) return Readiness::waiting;
  }
  const RelaxedScope relaxed;
  block.waits.store(1, std::memory_order_relaxed);
  const Readiness readiness = block.manage(block, Block::Step::poll);
  if (readiness == Readiness::ready) return block.manage(block, Block::Step::destroy);
  if (readiness < Readiness::blocking || readiness > worst) return readiness;
  if (readiness == Readiness::blocking) return block.manage(block, Block::Step::destroy);
  const CaptureBan ban{*block.context};
  return ban ? block.manage(block, Block::Step::destroy) : Readiness::waiting;
}

CULVERT_DETAIL_BODY void Block::drop() noexcept {
  if (drop_was_last() && (recycle == nullptr || !recycle(*this))) release(*this);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

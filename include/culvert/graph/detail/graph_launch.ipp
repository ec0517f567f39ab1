#pragma once

#include <culvert/core/detail/hooks.hpp>
#include <culvert/graph/detail/graph_launch.hpp>
#include <culvert/lifetime/detail/latest_fences.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The graphs in the green contexts of one primary context. Waiting for each green context would
/// cover them too, but CUDA allows only one thread at a time to call one, and a user's may be gone.
struct GreenGraphs {
  static constexpr char part[] = "GreenGraphs";
  LatestFences launches;

  static void await(Context& primary) noexcept {
    primary.parts.get<GreenGraphs>().launches.await(LatestFences::Among::all);
  }
};

CULVERT_DETAIL_BODY CUresult launch_graph(CUgraphExec exec, const Operation& operation) noexcept {
  if (operation.context->parent == nullptr) return driver().GraphLaunch(exec, operation.stream);
  Context& primary = operation.context->base();
  Ref<Fence> fence;
  if (const CUresult status = Fence::acquire(primary, fence)) return status;
  if (const CUresult status = driver().GraphLaunch(exec, operation.stream)) return status;
  primary.parts.get<GreenGraphs>().launches.note(operation.stream, std::move(fence));
  pin_this_library();
  hooks().extend_device_wait = &GreenGraphs::await;
  return CUDA_SUCCESS;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

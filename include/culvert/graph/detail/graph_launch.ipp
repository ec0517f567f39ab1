#pragma once

#include <culvert/graph/detail/graph_launch.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

/// The latest graph on each stream of a context's green ones. See
/// `Context::await_partition_graphs`.
class PartitionGraphs {
 public:
  static constexpr Part part = Part::partition_graphs;

  void note(const Ref<Clock>& clock, Ref<Fence> fence) {
    const std::scoped_lock lock{mutex_};
    launches_.erase_if([&](const Launch& earlier) {
      return earlier.clock.get() == clock.get() || earlier.fence->is_done();
    });
    launches_.push_back({clock, std::move(fence)});
  }

  static void await(Context& context) noexcept {
    auto& graphs = context.parts.get<PartitionGraphs>();
    std::unique_lock lock{graphs.mutex_};
    const List<Launch> pending = graphs.launches_;
    lock.unlock();
    for (const Launch& launch : pending) {
      for (const Deadline unending; !launch.fence->is_done();) unending.pause();
    }
  }

 private:
  struct Launch {
    Ref<Clock> clock;  ///< Tells its stream from others.
    Ref<Fence> fence;
  };

  std::mutex mutex_;
  List<Launch> launches_;
};

CULVERT_DETAIL_BODY CUresult launch_graph(CUgraphExec exec, const Operation& operation) noexcept {
  Context* const parent = operation.context->parent;
  if (parent == nullptr) return driver().GraphLaunch(exec, operation.stream);
  Ref<Fence> fence;
  if (const CUresult status = Fence::acquire(*parent, fence)) return status;
  if (const CUresult status = driver().GraphLaunch(exec, operation.stream)) return status;
  if (fence->record(operation.stream) != CUDA_SUCCESS) {
    // The graph is queued and nothing will tell when it ends, so wait for it now.
    const RelaxedScope relaxed;
    driver().StreamSynchronize(operation.stream);
    return CUDA_SUCCESS;
  }
  parent->parts.get<PartitionGraphs>().note(operation.lane->clock, std::move(fence));
  pin_this_library();
  parent->graph_awaiter = &PartitionGraphs::await;
  return CUDA_SUCCESS;
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#pragma once

// What adding a node and updating one share.

#include <culvert/graph/detail/graph_block.hpp>
#include <culvert/graph/detail/node.hpp>
#include <culvert/stream/target.hpp>

#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Stands for a launch over no elements, where disabling its node will not do.
class IdleKernel {
 public:
  static constexpr char part[] = "IdleKernel";

  /// The first call in a context waits for running kernels, as a kernel's first launch does.
  CUresult get(const Context& context, CUfunction& function) {
    const std::scoped_lock lock{mutex_};
    const CUresult status =
        function_ != nullptr ? CUDA_SUCCESS : run_in(context, [&] { return load(context); });
    function = function_;
    return status;
  }

 private:
  CUresult load(const Context& context) {
    const Driver& api = driver();
    int major = 0;
    api.DeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, context.device);
    // If it may start early, it must still not end before the kernels that it depends on.
    const char* const ptx =
        major >= 9 ? ".version 8.1\n.target sm_90\n.address_size 64\n"
                     ".visible .entry culvert_no_elements() { griddepcontrol.wait; ret; }"
                   : ".version 8.1\n.target sm_50\n.address_size 64\n"
                     ".visible .entry culvert_no_elements() { ret; }";
    CUmodule image = nullptr;
    CUfunction function = nullptr;
    CUresult status = api.ModuleLoadDataEx(&image, ptx, 0, nullptr, nullptr);
    if (status != CUDA_SUCCESS) return status;
    status = api.ModuleGetFunction(&function, image, "culvert_no_elements");
    if (status == CUDA_SUCCESS && major >= 9)
      status =
          api.FuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    if (status == CUDA_SUCCESS) {
      function_ = function;
    } else {
      api.ModuleUnload(image);
    }
    return status;
  }

  std::mutex mutex_;
  CUfunction function_ = nullptr;
};

/// Whether a disabled node can stand for a launch over no elements. It would let later nodes
/// overtake a kernel that it starts beside, and a cooperative one faults the GPU.
inline bool may_disable(const LaunchShape& shape) noexcept {
  return (shape.options & (LaunchShape::programmatic | LaunchShape::cooperative)) == 0;
}

/// Has `description` launch the idle kernel, in the grid of `shape`.
inline CUresult describe_idle(const LaunchShape& shape, Context& context,
                              CUgraphNodeParams& description) {
  KernelWork work{nullptr, shape, {}, nullptr, nullptr};
  for (unsigned& threads : work.shape.block) threads = 1;
  const CUresult status = context.base().parts.get<IdleKernel>().get(context.base(), work.function);
  description = describe_node(work, nullptr);
  return status;
}

/// See `GraphBlock::make_self_contained`.
inline CUresult make_idle(GraphBlock& graph) noexcept {
  return run_in(*graph.context, [&graph] {
    for (; !graph.empty_launches.empty(); graph.empty_launches.pop_back()) {
      const EmptyLaunch& empty = graph.empty_launches.back();
      CUgraphNodeParams description{};
      CUresult status = describe_idle(empty.shape, *graph.context, description);
      if (status == CUDA_SUCCESS) status = driver().GraphNodeSetParams(empty.node, &description);
      if (status != CUDA_SUCCESS) return status;
    }
    return CUDA_SUCCESS;
  });
}

inline bool is_on_host(Residence residence) noexcept {
  return residence == Residence::pinned || residence == Residence::pageable;
}

/// Has a copy name its memory by these types. CUDA checks an update of a node only against those.
inline void name_memory(CUDA_MEMCPY3D& copy, CUmemorytype source,
                        CUmemorytype destination) noexcept {
  copy.srcMemoryType = source;
  copy.dstMemoryType = destination;
  if (source == CU_MEMORYTYPE_HOST) copy.srcHost = to_pointer(std::exchange(copy.srcDevice, 0));
  if (destination == CU_MEMORYTYPE_HOST)
    copy.dstHost = to_pointer(std::exchange(copy.dstDevice, 0));
}

/// Takes work that becomes nodes. It has no stream, so nothing runs, and nothing is captured.
class NodeDestination : public Recording {
 public:
  void declare(std::span<const Use> uses) override {
    static_cast<void>(
        operate(sink(), call_, [uses](Operation& operation) { return operation.admit(uses); }));
  }
  Result<void> run_on_stream(Operation& /*operation*/, OperationBody /*body*/) override {
    return refuse_other();
  }

 protected:
  NodeDestination(Context& home, Holdings& held, const Call& call) noexcept
      : Recording(Kind::node, &held), call_(call) {
    context = &home;
  }
  ~NodeDestination() = default;

  [[nodiscard]] Error refuse_other() const {
    return call_.fail(cudaErrorNotSupported,
                      {"a node can become only a launch, a copy, a fill or a callback: for other "
                       "work, build the graph again and use GraphExec::update"});
  }

  const Call call_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

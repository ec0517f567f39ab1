#pragma once

// What a capture of raw work holds. A chain of kernels and fills is taken apart, so that a round
// notes it like its own operations: a graph then has no child graphs, and a plain round needs none.

#include <culvert/graph/capture.hpp>
#include <culvert/graph/detail/replay/round.hpp>
#include <culvert/graph/replay_counters.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// One of the counters.
using Tally = std::size_t ReplayCounters::*;

struct CapturedWork {
  struct Step {
    [[nodiscard]] KernelWork kernel() noexcept {
      return {function, shape, parameters.view(), arguments.data(), nullptr};
    }

    CUfunction function = nullptr;  ///< Null for a fill.
    LaunchShape shape{};
    List<Parameter> parameters;
    List<void*> arguments;  ///< They point into the graph.
    FillWork fill{};
  };

  /// A kernel takes more dynamic shared memory than it may by default. Its callable set the limit
  /// for that, and a later one may have lowered it.
  struct SharedMemory {
    [[nodiscard]] CUresult allow(int device) const noexcept {
      constexpr auto limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
      const auto is_allowed = [this] {
        int allowed = 0;
        return driver().FuncGetAttribute(&allowed, limit, function) == CUDA_SUCCESS &&
               allowed >= bytes;
      };
      if (is_allowed()) return CUDA_SUCCESS;
      // The runtime sets it on the handle, which a limit on the function would override for good.
      if (handle != nullptr) driver().KernelSetAttribute(limit, bytes, handle, device);
      return is_allowed() ? CUDA_SUCCESS : driver().FuncSetAttribute(function, limit, bytes);
    }

    CUfunction function;
    CUkernel handle;
    int bytes;
  };

  /// A copy node refers to the allocation behind an address, and not to the address alone.
  struct Operand {
    const void* address;
    std::uint64_t allocation;
  };

  /// The context is current.
  static Result<CapturedWork> of(Graph graph, const Call& call) {
    const GraphBlock& block = *Internals::block(graph);
    SectionWork whole{block.graph, 0, next_serial(), block.has(Effect::priority)};
    CULVERT_DETAIL_TRY(call(driver().GraphGetNodes(block.graph, nullptr, &whole.nodes)));
    CapturedWork made{std::move(graph), make_block<Lease>(block.contents), whole, {}, {}, {}};
    made.list_needs();
    return made;
  }

  /// Fills `shared_memory` and `operands`. The context is current.
  void list_needs() {
    constexpr unsigned usual_bytes = 48 << 10;
    const RelaxedScope relaxed;
    const Driver& api = driver();
    for (CUgraphNode node : list_nodes()) {
      const CUgraphNodeType type = type_of(node);
      CUDA_KERNEL_NODE_PARAMS kernel{};
      CUDA_MEMCPY3D copy{};
      if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
          api.GraphKernelNodeGetParams(node, &kernel) == CUDA_SUCCESS &&
          kernel.sharedMemBytes > usual_bytes &&
          (kernel.func != nullptr ||
           api.KernelGetFunction(&kernel.func, kernel.kern) == CUDA_SUCCESS)) {
        shared_memory.push_back(
            {kernel.func, kernel.kern, static_cast<int>(kernel.sharedMemBytes)});
      } else if (type == CU_GRAPH_NODE_TYPE_MEMCPY &&
                 api.GraphMemcpyNodeGetParams(node, &copy) == CUDA_SUCCESS) {
        add_operand(copy.srcMemoryType, copy.srcHost, copy.srcDevice);
        add_operand(copy.dstMemoryType, copy.dstHost, copy.dstDevice);
      }
    }
  }

  /// False once memory that it copies has been freed, even if its address is in use again.
  [[nodiscard]] bool has_its_memory() const noexcept {
    bool all = true;
    for (const Operand& operand : operands)
      all = all && allocation_at(operand.address) == operand.allocation;
    return all;
  }

  /// Fills `steps`, if it is such a chain. Hints such as a cache window are dropped. The context is
  /// current.
  void take_apart() {
    const RelaxedScope relaxed;
    if (!read_chain()) steps.clear();
    if (!steps.empty()) lease->source = Ref<GraphBlock>{Internals::block(graph)};
  }

  /// Why the capture cannot be kept, or a launch of it might not do what its callable does. Null if
  /// there is no reason. The context is current.
  [[nodiscard]] Tally find_obstacle(const Call& call) const {
    for (const Holdings::Entry& entry : lease->contents->holdings.entries()) {
      if (entry.block->is_scoped) return &ReplayCounters::direct_as_uncapturable;
    }
    const RelaxedScope relaxed;
    const List<CUgraphNode> all = list_nodes();
    for (CUgraphNode node : all) {
      switch (type_of(node)) {
        case CU_GRAPH_NODE_TYPE_KERNEL:
        case CU_GRAPH_NODE_TYPE_MEMSET:
        case CU_GRAPH_NODE_TYPE_EMPTY: break;
        case CU_GRAPH_NODE_TYPE_MEMCPY:
          if (copies_pageable(node, call)) return &ReplayCounters::direct_as_pageable;
          break;
        case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        case CU_GRAPH_NODE_TYPE_MEM_FREE: return &ReplayCounters::direct_as_allocating;
        default: return &ReplayCounters::direct_as_uncapturable;
      }
    }
    // The work of an empty capture may have gone to another stream, and must do so again.
    return all.empty() ? &ReplayCounters::direct_as_uncapturable : nullptr;
  }

  /// A hash of what two captures of the same work surely have in common. That leaves out structs,
  /// whose padding may hold anything, and addresses, which may be those of temporaries. The context
  /// is current.
  [[nodiscard]] Bits fingerprint() const {
    const RelaxedScope relaxed;
    Bits hash = 0;
    for (CUgraphNode node : list_nodes()) {
      const CUgraphNodeType type = type_of(node);
      hash = mix(hash, static_cast<Bits>(type) + 1);
      Step step;
      if (type == CU_GRAPH_NODE_TYPE_MEMSET && read_fill(node, step.fill))
        hash = mix(mix(mix(hash, step.fill.value), step.fill.width), step.fill.rows);
      if (type != CU_GRAPH_NODE_TYPE_KERNEL || !read_kernel(node, step)) continue;
      hash =
          hash_of(step.shape.block, hash_of(step.shape.grid, mix(hash, address_of(step.function))));
      for (std::size_t i = 0; i < step.parameters.size(); ++i) {
        const std::size_t size = step.parameters[i].size;
        Bits value = 0;
        if (size == 4 || size == 8) pack(&value, step.arguments[i], size);
        const bool may_be_address = value >> 32 != 0 && value >> 57 == 0;
        hash = mix(hash, may_be_address ? 0 : value);
      }
    }
    return hash;
  }

  Graph graph;
  Ref<Lease> lease;
  SectionWork whole{};
  List<Step> steps;
  List<SharedMemory> shared_memory;
  List<Operand> operands;

 private:
  void add_operand(CUmemorytype type, const void* host, CUdeviceptr device) {
    if (type == CU_MEMORYTYPE_ARRAY) return;
    const void* const address = type == CU_MEMORYTYPE_HOST ? host : to_pointer(device);
    operands.push_back({address, allocation_at(address)});
  }

  /// Empty after a failure.
  [[nodiscard]] List<CUgraphNode> list_nodes() const {
    std::size_t count = whole.nodes;
    List<CUgraphNode> nodes(count);
    if (count != 0 && driver().GraphGetNodes(whole.graph, nodes.data(), &count) != CUDA_SUCCESS)
      nodes.clear();
    return nodes;
  }

  /// After a failure it gives a type that is not looked into.
  static CUgraphNodeType type_of(CUgraphNode node) noexcept {
    CUgraphNodeType type{};
    return driver().GraphNodeGetType(node, &type) == CUDA_SUCCESS ? type : CU_GRAPH_NODE_TYPE_GRAPH;
  }

  static bool copies_pageable(CUgraphNode node, const Call& call) {
    const auto is_pageable = [&](CUmemorytype type, const void* host, CUdeviceptr device) {
      if (type == CU_MEMORYTYPE_ARRAY) return false;
      const Result<PointerFacts> facts =
          inspect(type == CU_MEMORYTYPE_HOST ? host : to_pointer(device), call);
      return !facts || facts->residence == Residence::pageable;
    };
    CUDA_MEMCPY3D copy{};
    return driver().GraphMemcpyNodeGetParams(node, &copy) != CUDA_SUCCESS ||
           is_pageable(copy.srcMemoryType, copy.srcHost, copy.srcDevice) ||
           is_pageable(copy.dstMemoryType, copy.dstHost, copy.dstDevice);
  }

  bool read_chain() {
    const Driver& api = driver();
    const List<CUgraphNode> nodes = list_nodes();
    const std::size_t count = nodes.size();
    std::size_t edges = 0;
    if (whole.prioritized ||
        api.GraphGetEdges(whole.graph, nullptr, nullptr, nullptr, &edges) != CUDA_SUCCESS ||
        edges + 1 != count) {
      return false;
    }
    List<CUgraphNode> from(edges);
    List<CUgraphNode> to(edges);
    List<CUgraphEdgeData> data(edges);
    if (edges != 0 &&
        api.GraphGetEdges(whole.graph, from.data(), to.data(), data.data(), &edges) != CUDA_SUCCESS)
      return false;
    for (std::size_t i = 0; i < count; ++i) {
      Step& step = steps.push_back({});
      const CUgraphNodeType type = type_of(nodes[i]);
      const bool is_read = type == CU_GRAPH_NODE_TYPE_KERNEL ? read_kernel(nodes[i], step)
                                                             : type == CU_GRAPH_NODE_TYPE_MEMSET &&
                                                                   read_fill(nodes[i], step.fill);
      if (!is_read) return false;
      if (i == 0) continue;
      // A capture lists both in the order of the calls.
      if (from[i - 1] != nodes[i - 1] || to[i - 1] != nodes[i]) return false;
      if (data[i - 1].type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT) continue;
      if (data[i - 1].from_port != CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC) return false;
      step.shape.options |= LaunchShape::programmatic;
    }
    return true;
  }

  static bool read_kernel(CUgraphNode node, Step& step) {
    const Driver& api = driver();
    CUDA_KERNEL_NODE_PARAMS kernel{};
    CUkernelNodeAttrValue cooperative{};
    CUkernelNodeAttrValue cluster{};
    if (api.GraphKernelNodeGetParams(node, &kernel) != CUDA_SUCCESS ||
        api.GraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &cooperative) !=
            CUDA_SUCCESS ||
        api.GraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &cluster) !=
            CUDA_SUCCESS ||
        kernel.extra != nullptr) {
      return false;
    }
    step.function = kernel.func;
    if (step.function == nullptr &&
        api.KernelGetFunction(&step.function, kernel.kern) != CUDA_SUCCESS)
      return false;
    step.shape = {{kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ},
                  {kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ},
                  kernel.sharedMemBytes,
                  {cluster.clusterDim.x, cluster.clusterDim.y, cluster.clusterDim.z},
                  0,
                  (cooperative.cooperative != 0 ? LaunchShape::cooperative : 0U) |
                      (cluster.clusterDim.x * cluster.clusterDim.y * cluster.clusterDim.z > 1
                           ? LaunchShape::clustered
                           : 0U)};
    if (is_under_sanitizer() || read_parameters(step.function, step.parameters) != CUDA_SUCCESS ||
        step.parameters.empty() || kernel.kernelParams == nullptr) {
      return false;
    }
    step.arguments = {kernel.kernelParams, kernel.kernelParams + step.parameters.size()};
    return true;
  }

  static bool read_fill(CUgraphNode node, FillWork& work) {
    CUDA_MEMSET_NODE_PARAMS fill{};
    if (driver().GraphMemsetNodeGetParams(node, &fill) != CUDA_SUCCESS) return false;
    work = {to_pointer(fill.dst), fill.value,  fill.elementSize,
            fill.width,           fill.height, fill.pitch};
    return true;
  }
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// Work as the nodes of a graph.

#include <culvert/work/work.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline CUgraphNodeParams describe_node(const KernelWork& work, CUcontext /*context*/) noexcept {
  const LaunchShape& shape = work.shape;
  CUgraphNodeParams node{};
  node.type = CU_GRAPH_NODE_TYPE_KERNEL;
  node.kernel = {work.function,  shape.grid[0],  shape.grid[1],  shape.grid[2],
                 shape.block[0], shape.block[1], shape.block[2], shape.shared_bytes,
                 work.arguments, nullptr,        nullptr,        nullptr};
  return node;
}

inline CUgraphNodeParams describe_node(const CopyWork& work, CUcontext context) noexcept {
  CUgraphNodeParams node{};
  node.type = CU_GRAPH_NODE_TYPE_MEMCPY;
  node.memcpy.copyCtx = context;
  node.memcpy.copyParams = describe_copy<CUDA_MEMCPY3D>(work);
  node.memcpy.copyParams.Depth = 1;
  return node;
}

inline CUgraphNodeParams describe_node(const FillWork& work, CUcontext context) noexcept {
  CUgraphNodeParams node{};
  node.type = CU_GRAPH_NODE_TYPE_MEMSET;
  node.memset = {address_of(work.destination),
                 work.pitch,
                 work.value,
                 work.element_size,
                 work.width,
                 work.rows,
                 context};
  return node;
}

inline CUgraphNodeParams describe_node(const HostWork& work, CUcontext /*context*/) noexcept {
  CUgraphNodeParams node{};
  node.type = CU_GRAPH_NODE_TYPE_HOST;
  node.host.fn = work.function;
  node.host.userData = work.closure;
  return node;
}

/// Not for raw work.
inline CUgraphNodeParams describe_node(const Work& work, CUcontext context) noexcept {
  switch (work.kind) {
    case Work::Kind::kernel: return describe_node(work.kernel, context);
    case Work::Kind::copy: return describe_node(work.copy, context);
    case Work::Kind::fill: return describe_node(work.fill, context);
    default: return describe_node(work.host, context);
  }
}

/// Gives a kernel node the options of `shape`.
inline CUresult set_attributes(CUgraphNode node, LaunchShape shape) noexcept {
  shape.options &= ~LaunchShape::programmatic;  // A graph has this option on its edges.
  const DriverLaunch launch{shape, nullptr};
  for (unsigned i = 0; i < launch.config.numAttrs; ++i) {
    const CUlaunchAttribute& attribute = launch.attributes[i];
    const CUresult status =
        driver().GraphKernelNodeSetAttribute(node, attribute.id, &attribute.value);
    if (status != CUDA_SUCCESS) return status;
  }
  return CUDA_SUCCESS;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

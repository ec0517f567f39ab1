#pragma once

#include <culvert/core/detail/driver.hpp>
#include <culvert/core/detail/list.hpp>
#include <culvert/kernel/detail/name/demangle.hpp>

#include <cstddef>
#include <string>
#include <vector>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// One node of a `Graph`.
struct GraphNode {
  cudaGraphNode_t handle = nullptr;                 ///< Valid as long as the graph.
  cudaGraphNodeType type = cudaGraphNodeTypeEmpty;  ///< What it does.
  std::string label;  ///< A kernel's signature, or else the type in words.
};

/// One dependency of a `Graph`.
struct GraphEdge {
  cudaGraphNode_t from = nullptr;  ///< Runs first.
  cudaGraphNode_t to = nullptr;    ///< Runs after it.
  bool programmatic = false;       ///< `to` may start before `from` has ended.
};

/// @cond
std::string culvert_describe(const GraphNode& node);
std::string culvert_describe(const GraphEdge& edge);
/// @endcond

namespace detail {

CUresult read_nodes(CUgraph graph, std::vector<GraphNode>& nodes);

CUresult read_edges(CUgraph graph, std::vector<GraphEdge>& edges);

std::string to_dot(const std::vector<GraphNode>& nodes, const std::vector<GraphEdge>& edges);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/graph/detail/topology.ipp>
#endif

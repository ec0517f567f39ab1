#pragma once

#include <culvert/core/detail/driver.hpp>
#include <culvert/core/detail/list.hpp>
#include <culvert/kernel/detail/demangle.hpp>

#include <cstddef>
#include <string>
#include <vector>

namespace culvert {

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
inline std::string culvert_describe(const GraphNode& node) {
  return "GraphNode(" + node.label + ")";
}
inline std::string culvert_describe(const GraphEdge& edge) {
  return detail::text({"GraphEdge(", static_cast<const void*>(edge.from), " -> ",
                       static_cast<const void*>(edge.to),
                       edge.programmatic ? ", programmatic)" : ")"});
}
/// @endcond

namespace detail {

inline std::string label_of(CUgraphNode node, CUgraphNodeType type) {
  CUDA_KERNEL_NODE_PARAMS_v2 kernel{};
  const char* name = nullptr;
  if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
      driver().GraphKernelNodeGetParams(node, &kernel) == CUDA_SUCCESS && kernel.func != nullptr &&
      driver().FuncGetName(&name, kernel.func) == CUDA_SUCCESS) {
    return demangle(name);
  }
  constexpr const char* labels[] = {
      "kernel",           "copy",         "fill",           "host callback",  "child graph", "join",
      "event wait",       "event record", "semaphore post", "semaphore wait", "allocation",  "free",
      "value operations", "conditional"};
  const auto index = static_cast<std::size_t>(type);
  return index < std::size(labels) ? labels[index] : text({"node of type ", index});
}

inline CUresult read_nodes(CUgraph graph, std::vector<GraphNode>& nodes) {
  std::size_t count = 0;
  if (const CUresult status = driver().GraphGetNodes(graph, nullptr, &count);
      status != 0 || count == 0) {
    return status;
  }
  List<CUgraphNode> handles(count);
  if (const CUresult status = driver().GraphGetNodes(graph, handles.data(), &count)) return status;
  for (CUgraphNode handle : handles) {
    CUgraphNodeType type{};
    if (const CUresult status = driver().GraphNodeGetType(handle, &type)) return status;
    nodes.push_back({handle, static_cast<cudaGraphNodeType>(type), label_of(handle, type)});
  }
  return CUDA_SUCCESS;
}

inline CUresult read_edges(CUgraph graph, std::vector<GraphEdge>& edges) {
  std::size_t count = 0;
  CUresult status = driver().GraphGetEdges(graph, nullptr, nullptr, nullptr, &count);
  if (status != CUDA_SUCCESS || count == 0) return status;
  List<CUgraphNode> ends(2 * count);
  List<CUgraphEdgeData> data(count);
  status = driver().GraphGetEdges(graph, ends.data(), ends.data() + count, data.data(), &count);
  for (std::size_t i = 0; i < count; ++i) {
    edges.push_back(
        {ends[i], ends[count + i], data[i].type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC});
  }
  return status;
}

inline std::string to_dot(const std::vector<GraphNode>& nodes,
                          const std::vector<GraphEdge>& edges) {
  std::string dot = "digraph {\n";
  for (const GraphNode& node : nodes) {
    dot += text({"  n", address_of(node.handle), " [label=\""});
    for (const char letter : node.label) {
      if (letter == '"' || letter == '\\') dot += '\\';
      dot += letter;
    }
    dot += "\"];\n";
  }
  for (const GraphEdge& edge : edges) {
    dot += text({"  n", address_of(edge.from), " -> n", address_of(edge.to),
                 edge.programmatic ? " [label=\"programmatic\", style=dashed];\n" : ";\n"});
  }
  return dot + "}\n";
}

}  // namespace detail
}  // namespace culvert

#pragma once

#include <culvert/graph/topology.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY std::string culvert_describe(const GraphNode& node) {
  return "GraphNode(" + node.label + ")";
}

CULVERT_DETAIL_BODY std::string culvert_describe(const GraphEdge& edge) {
  return detail::text({"GraphEdge(", static_cast<const void*>(edge.from), " -> ",
                       static_cast<const void*>(edge.to),
                       edge.programmatic ? ", programmatic)" : ")"});
}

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

CULVERT_DETAIL_BODY CUresult read_nodes(CUgraph graph, std::vector<GraphNode>& nodes) {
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

CULVERT_DETAIL_BODY CUresult read_edges(CUgraph graph, std::vector<GraphEdge>& edges) {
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

CULVERT_DETAIL_BODY std::string to_dot(const std::vector<GraphNode>& nodes,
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

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

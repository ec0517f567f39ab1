#pragma once

#include <culvert/core/path.hpp>
#include <culvert/graph/graph_exec.hpp>
#include <culvert/graph/topology.hpp>

namespace culvert {

/// For `Graph::instantiate`.
struct InstantiateOptions {
  /// Kernels run at the priority they were captured with, not that of the stream of the launch.
  /// Implied if a captured `launch` asked for a priority.
  bool node_priorities = false;
  /// The raw handle itself keeps what the graph uses alive, for launches that Culvert does not see.
  /// CUDA then takes about twice as long on the host for each launch.
  bool raw_launches = false;
};

/// Owns a graph. It, its clones and its executables keep alive every buffer, module, closure, event
/// and library handle that the captured calls were given. Its calls are safe in a capture.
class Graph {
 public:
  /// Empty, like a moved-from graph: every call on it gives an error.
  Graph() = default;
  /// Leaves `other` empty.
  Graph(Graph&& other) noexcept = default;
  /// Leaves `other` empty.
  Graph& operator=(Graph&& other) noexcept = default;
  ~Graph() = default;

  /// Takes `graph`, made on the current device, over. After an error it is still the caller's.
  static Result<Graph> adopt(cudaGraph_t graph, Location where = Location::current()) {
    const detail::Call call{"Graph::adopt", where};
    if (graph == nullptr) return call.invalid({"the handle is null"});
    CULVERT_ASSIGN(detail::Context* const context, detail::current_context(call));
    return Graph{detail::make_block<detail::GraphBlock>(*context, graph,
                                                        detail::Ref<detail::CaptureState>{})};
  }

  /// A second owner of the same graph.
  [[nodiscard]] Graph share() const noexcept { return Graph{block_}; }

  /// The handle. Raw clones and executables of it keep what it uses alive too, and so from now on
  /// its executables are made as with `raw_launches`.
  [[nodiscard]] cudaGraph_t native() const noexcept {
    if (!block_) return nullptr;
    if (!detail::in_callback()) {
      const std::scoped_lock lock{block_->mutex};
      detail::report_release(block_->tie(), "Graph::native");
    }
    return block_->graph;
  }

  /// Gives the handle up, for the caller to destroy. It still keeps what it uses alive.
  /// An error while it is shared.
  Result<cudaGraph_t> release(Location where = Location::current()) {
    const detail::Call call{"Graph::release", where};
    CULVERT_TRY(detail::check_sole_owner(block_.get(), "graph", call));
    CULVERT_TRY(call(block_->tie()));
    const auto block = std::move(block_);
    return std::exchange(block->graph, nullptr);
  }

  /// A deep copy of the nodes and edges. Both graphs use the same buffers.
  Result<Graph> clone(Location where = Location::current()) const {
    const detail::Call call{"Graph::clone", where};
    detail::Ref<detail::GraphBlock> copy;
    const Result<void> cloned = locked(call, [&] {
      CUgraph handle = nullptr;
      const CUresult status = detail::driver().GraphClone(&handle, block_->graph);
      if (status == CUDA_SUCCESS) {
        copy = detail::make_block<detail::GraphBlock>(*block_->context, handle, block_->contents,
                                                      block_->tied);
      }
      return status;
    });
    if (cloned == Unexpected{cudaErrorNotSupported}) {
      return call.fail(cudaErrorNotSupported,
                       {"CUDA cannot clone a graph with conditional or allocation nodes"});
    }
    CULVERT_TRY(cloned);
    return Graph{std::move(copy)};
  }

  /// Makes it launchable. The result does not need this `Graph` any more.
  Result<GraphExec> instantiate(InstantiateOptions options = {},
                                Location where = Location::current()) const {
    const detail::Call call{"Graph::instantiate", where};
    detail::Ref<detail::ExecBlock> exec;
    const auto attempt = [&] {
      if (options.raw_launches) {
        if (const CUresult status = block_->tie()) return status;
      }
      const bool priorities =
          options.node_priorities || (block_->contents && block_->contents->prioritized);
      CUgraphExec handle = nullptr;
      const CUresult status = detail::driver().GraphInstantiateWithFlags(
          &handle, block_->graph,
          priorities ? unsigned{CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY} : 0U);
      if (status == CUDA_SUCCESS) {
        exec = detail::make_block<detail::ExecBlock>(*block_->context, handle, *block_);
        exec->tied = exec->tied || options.raw_launches;
      }
      return status;
    };
    CULVERT_TRY(detail::with_reclaim([&] { return locked(call, attempt); }));
    return detail::Internals::make<GraphExec>(std::move(exec));
  }

  /// Those at the top level: not the bodies of conditionals or child graphs.
  Result<std::vector<GraphNode>> nodes(Location where = Location::current()) const {
    std::vector<GraphNode> all;
    CULVERT_TRY(
        locked({"Graph::nodes", where}, [&] { return detail::read_nodes(block_->graph, all); }));
    return all;
  }

  /// The dependencies between `nodes()`.
  Result<std::vector<GraphEdge>> edges(Location where = Location::current()) const {
    std::vector<GraphEdge> all;
    CULVERT_TRY(
        locked({"Graph::edges", where}, [&] { return detail::read_edges(block_->graph, all); }));
    return all;
  }

  /// `nodes()` and `edges()` as Graphviz text.
  Result<std::string> to_dot(Location where = Location::current()) const {
    CULVERT_ASSIGN(const auto all_nodes, nodes(where));
    CULVERT_ASSIGN(const auto all_edges, edges(where));
    return detail::to_dot(all_nodes, all_edges);
  }

  /// Writes CUDA's own detailed Graphviz description, with parameters and bodies, to a file.
  Result<void> write_dot(const Path& path, Location where = Location::current()) const {
    const detail::Call call{"Graph::write_dot", where};
    Result<void> written = locked(call, [&] {
      return detail::driver().GraphDebugDotPrint(block_->graph, path.string().c_str(),
                                                 CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE);
    });
    if (written != Unexpected{cudaErrorOperatingSystem}) return written;
    return call.fail(cudaErrorOperatingSystem, {"cannot write to \"", path.string(), "\""});
  }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const Graph& graph) {
    if (!graph.block_) return "Graph(empty)";
    return detail::text({"Graph(", static_cast<const void*>(graph.block_->graph), ")"});
  }

  explicit Graph(detail::Ref<detail::GraphBlock> block) noexcept : block_(std::move(block)) {}
  [[nodiscard]] detail::GraphBlock* block() const noexcept { return block_.get(); }

  template <class Calls>
  Result<void> locked(const detail::Call& call, Calls&& calls) const {
    if (!block_) return call.moved_from("graph");
    return call(run_in(*block_->context, [&] {
      const std::scoped_lock lock{block_->mutex};
      return calls();
    }));
  }

  detail::Ref<detail::GraphBlock> block_;
};

/// @cond
inline std::string culvert_describe(InstantiateOptions options) {
  return detail::text({"InstantiateOptions(", options.node_priorities ? "node" : "stream",
                       " priorities", options.raw_launches ? ", raw launches)" : ")"});
}
/// @endcond

}  // namespace culvert

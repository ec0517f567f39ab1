#pragma once

#include <culvert/graph/graph.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<Graph> Graph::adopt(cudaGraph_t graph, Location where) {
  const detail::Call call{"Graph::adopt", where};
  if (graph == nullptr) return call.invalid({"the handle is null"});
  CULVERT_DETAIL_ASSIGN(detail::Context* const context, detail::current_context(call));
  return Graph{detail::make_block<detail::GraphBlock>(*context, graph,
                                                      detail::Ref<detail::GraphContents>{})};
}

CULVERT_DETAIL_BODY cudaGraph_t Graph::native() const noexcept {
  if (!block_) return nullptr;
  if (!detail::in_callback()) {
    const std::scoped_lock lock{block_->mutex};
    detail::report_release(block_->tie(), "Graph::native");
    detail::report_release(block_->make_self_contained(), "Graph::native");
  }
  return block_->graph;
}

CULVERT_DETAIL_BODY Result<cudaGraph_t> Graph::release(Location where) {
  const detail::Call call{"Graph::release", where};
  CULVERT_DETAIL_TRY(detail::check_sole_owner(block_.get(), "graph", call));
  CULVERT_DETAIL_TRY(call(block_->tie()));
  CULVERT_DETAIL_TRY(call(block_->make_self_contained()));
  const auto block = std::move(block_);
  return std::exchange(block->graph, nullptr);
}

CULVERT_DETAIL_BODY Result<Graph> Graph::clone(Location where) const {
  const detail::Call call{"Graph::clone", where};
  detail::make_way_for_graph_ends();
  detail::Ref<detail::GraphBlock> copy;
  const Result<void> cloned = locked(call, [&] {
    if (const CUresult status = block_->make_self_contained()) return status;
    CUgraph handle = nullptr;
    const CUresult status =
        detail::derive_graph([&] { return detail::driver().GraphClone(&handle, block_->graph); });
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
  CULVERT_DETAIL_TRY(cloned);
  return Graph{std::move(copy)};
}

CULVERT_DETAIL_BODY Result<GraphExec> Graph::instantiate(InstantiateOptions options,
                                                         Location where) const {
  const detail::Call call{"Graph::instantiate", where};
  detail::make_way_for_graph_ends();
  detail::Ref<detail::ExecBlock> exec;
  const auto attempt = [&] {
    if (options.raw_launches) {
      if (const CUresult status = block_->tie()) return status;
    }
    const bool priorities = options.node_priorities || block_->has(detail::Effect::priority);
    CUgraphExec handle = nullptr;
    const auto make = [&] {
      return detail::derive_graph([&] {
        return detail::driver().GraphInstantiateWithFlags(
            &handle, block_->graph,
            priorities ? unsigned{CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY} : 0U);
      });
    };
    detail::Ref<detail::Attachment> marks;
    detail::Watcher* const watching = options.raw_launches ? nullptr : detail::watcher();
    const CUresult status = watching != nullptr
                                ? watching->with_marks(block_->graph, block_->contents.get(),
                                                       *block_->context, marks, make)
                                : make();
    if (status != CUDA_SUCCESS) return status;
    exec = detail::make_block<detail::ExecBlock>(*block_->context, handle, *block_);
    exec->tied = exec->tied || options.raw_launches;
    if (marks) exec->history().watched = std::move(marks);
    for (const detail::EmptyLaunch& empty : block_->empty_launches) {
      if (const CUresult disabled = detail::driver().GraphNodeSetEnabled(handle, empty.node, 0))
        return disabled;
      while (exec->emptied.size() <= empty.index) exec->emptied.push_back({});
      exec->emptied[empty.index] = {block_, empty.node};
    }
    return CUDA_SUCCESS;
  };
  CULVERT_DETAIL_TRY(detail::with_reclaim([&] { return locked(call, attempt); }));
  return detail::Internals::make<GraphExec>(std::move(exec));
}

CULVERT_DETAIL_BODY Result<std::vector<GraphNode>> Graph::nodes(Location where) const {
  std::vector<GraphNode> all;
  CULVERT_DETAIL_TRY(
      locked({"Graph::nodes", where}, [&] { return detail::read_nodes(block_->graph, all); }));
  return all;
}

CULVERT_DETAIL_BODY Result<std::vector<GraphEdge>> Graph::edges(Location where) const {
  std::vector<GraphEdge> all;
  CULVERT_DETAIL_TRY(
      locked({"Graph::edges", where}, [&] { return detail::read_edges(block_->graph, all); }));
  return all;
}

CULVERT_DETAIL_BODY Result<std::string> Graph::to_dot(Location where) const {
  CULVERT_DETAIL_ASSIGN(const auto all_nodes, nodes(where));
  CULVERT_DETAIL_ASSIGN(const auto all_edges, edges(where));
  return detail::to_dot(all_nodes, all_edges);
}

CULVERT_DETAIL_BODY Result<void> Graph::write_dot(const Path& path, Location where) const {
  const detail::Call call{"Graph::write_dot", where};
  Result<void> written = locked(call, [&] {
    return detail::driver().GraphDebugDotPrint(block_->graph, path.string().c_str(),
                                               CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE);
  });
  if (written != Unexpected{cudaErrorOperatingSystem}) return written;
  return call.fail(cudaErrorOperatingSystem, {"cannot write to \"", path.string(), "\""});
}

CULVERT_DETAIL_BODY std::string culvert_describe(const Graph& graph) {
  if (!graph.block_) return "Graph(empty)";
  return detail::text({"Graph(", static_cast<const void*>(graph.block_->graph), ")"});
}

CULVERT_DETAIL_BODY std::string culvert_describe(InstantiateOptions options) {
  return detail::text({"InstantiateOptions(", options.node_priorities ? "node" : "stream",
                       " priorities", options.raw_launches ? ", raw launches)" : ")"});
}

namespace detail {

inline const char* explain_update(CUgraphExecUpdateResult result) noexcept {
  switch (result) {
    case CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED:
      return "the topology changed: the new graph has other nodes or edges";
    case CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED: return "the type of a node changed";
    case CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED:
    case CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE:
      return "the kernel of a node changed in a way that CUDA cannot update";
    case CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED:
      return "a node's parameters changed in a way that CUDA cannot update, such as the kind of "
             "memory that a copy uses";
    case CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED:
      return "a launch attribute changed, such as cooperativeness or priority";
    case CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED: return "CUDA cannot update one of the nodes";
    default: return "CUDA gives no reason";
  }
}

}  // namespace detail

CULVERT_DETAIL_BODY Result<void> GraphExec::update(const Graph& graph, Location where) {
  const detail::Call call{"GraphExec::update", where};
  detail::GraphBlock* const source = detail::Internals::block(graph);
  if (!block_ || source == nullptr) return call.moved_from(block_ ? "graph" : "executable graph");
  if (detail::in_callback()) return call.fail(cudaErrorNotPermitted);
  detail::make_way_for_graph_ends();
  auto lease = detail::make_block<detail::Lease>(source->contents);
  detail::List<detail::EmptiedNode> emptied;  // Both are dropped after the lock.
  const std::scoped_lock lock{block_->mutex, source->mutex};
  if (block_->tied) CULVERT_DETAIL_TRY(call(source->tie()));
  CULVERT_DETAIL_TRY(call(source->make_self_contained()));
  CUgraphExecUpdateResultInfo info{};
  const auto make = [&] {
    return detail::derive_graph(
        [&] { return detail::driver().GraphExecUpdate(block_->exec, source->graph, &info); });
  };
  const CUresult status = run_in(*block_->context, [&] {
    detail::Ref<detail::Attachment>& marks = block_->history().watched;
    return marks ? detail::former_watcher().with_marks(source->graph, source->contents.get(),
                                                       *block_->context, marks, make)
                 : make();
  });
  if (status == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) {
    return call.fail(cudaErrorGraphExecUpdateFailure, {detail::explain_update(info.result)});
  }
  CULVERT_DETAIL_TRY(call(status));
  std::swap(block_->lease, lease);
  if (block_->scopes != 0) block_->replaced.push_back(lease);

  // CUDA leaves those disabled, although they have the new graph's work now.
  emptied.swap(block_->emptied);
  for (const detail::EmptiedNode& was : emptied) {
    if (!was.graph || !was.is_enabled) continue;
    CULVERT_DETAIL_TRY(call(run_in(*block_->context, [&] {
      return detail::driver().GraphNodeSetEnabled(block_->exec, was.node, 1);
    })));
  }
  return {};
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

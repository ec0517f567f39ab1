#pragma once

// The CUDA graph of a round. Nodes are added one by one rather than captured, so that building
// neither disturbs nor is disturbed by what other threads do.

#include <culvert/graph/detail/graph_launch.hpp>
#include <culvert/graph/detail/node.hpp>
#include <culvert/graph/detail/replay/argument_table.hpp>
#include <culvert/graph/detail/replay/overlaps.hpp>
#include <culvert/graph/detail/replay/round_holdings.hpp>
#include <culvert/graph/graph.hpp>
#include <culvert/memory/detail/allocation/allocate.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline CUgraphNodeParams describe_node(const SectionWork& work, CUcontext /*context*/) noexcept {
  CUgraphNodeParams node{};
  node.type = CU_GRAPH_NODE_TYPE_GRAPH;
  node.graph.graph = work.graph;
  return node;
}

/// Launches a section's graph by itself, for a plain round.
inline Result<void> launch_section(const SectionWork& work, Operation& operation,
                                   RoundHoldings& holdings) {
  const RelaxedScope relaxed;
  const auto disposer = make_block<ExecDisposer>(*operation.context);
  CUgraphExec exec = nullptr;
  const auto instantiate = [&] { return driver().GraphInstantiateWithFlags(&exec, work.graph, 0); };
  CULVERT_DETAIL_TRY(operation.call(with_reclaim([&] { return derive_graph(instantiate); })));
  disposer->exec = exec;
  holdings.hold(*disposer);
  CULVERT_DETAIL_TRY(operation.admit(disposer.get()));
  return operation.call(with_reclaim([&] { return launch_graph(exec, operation); }));
}

/// Holds no buffer of the round: each round admits its own. All calls need the context current.
class RoundGraph {
 public:
  /// `priority` is the stream's.
  static Result<RoundGraph> build(const Round& round, const Plan& plan, bool programmatic_edges,
                                  int priority, const Operation& operation) {
    const Call& call = operation.call;
    Context& context = *operation.context;
    RoundGraph made{round, plan, programmatic_edges, context};
    if (made.table_.size() != 0) {
      CULVERT_DETAIL_ASSIGN(auto resource,
                            builtin_resource(MemoryKind::device, context.device, call));
      CULVERT_DETAIL_ASSIGN(made.memory_,
                            allocate_now(MemoryKind::device, made.table_.size() * sizeof(Bits),
                                         std::move(resource), &context, call));
    }
    const RelaxedScope relaxed;
    CUgraph handle = nullptr;
    CULVERT_DETAIL_TRY(call(driver().GraphCreate(&handle, 0)));
    made.graph_ =
        Internals::make<Graph>(make_block<GraphBlock>(context, handle, Ref<GraphContents>{}));

    bool prioritized = false;
    for (std::size_t i = 0; i < round.size(); ++i)
      prioritized = prioritized || round.is_prioritized(i);
    CUresult status = CUDA_SUCCESS;
    const auto finish_kernel = [&](CUgraphNode node, LaunchShape shape) {
      // Once one node has a priority, the others no longer get the stream's by themselves.
      if (prioritized && (shape.options & LaunchShape::prioritized) == 0) {
        shape.priority = priority;
        shape.options |= LaunchShape::prioritized;
      }
      if (status == CUDA_SUCCESS) status = set_attributes(node, shape);
    };
    for (std::size_t chunk = 0; chunk < made.table_.chunks() && status == CUDA_SUCCESS; ++chunk) {
      status = made.add_writer(handle, chunk);
      finish_kernel(made.writers_.back(), {});
    }
    plan.each([&](std::uint32_t node, std::span<const std::uint32_t> dependencies) {
      if (status == CUDA_SUCCESS) status = made.add_node(handle, round, node, dependencies);
      if (const auto* const kernel = round.kernel(node))
        finish_kernel(made.nodes_[node], kernel->shape);
      return status == CUDA_SUCCESS;
    });
    CULVERT_DETAIL_TRY(call(status));
    CULVERT_DETAIL_ASSIGN(made.exec_,
                          made.graph_.instantiate({.node_priorities = prioritized}, call.where));
    return made;
  }

  /// Adds the nodes that it changes to `count`. After a failure some may have been changed.
  CUresult patch(const Round& round, std::span<const std::uint32_t> changed, std::size_t& count) {
    const RelaxedScope relaxed;
    const auto set = [&](CUgraphNode node, CUgraphNodeParams description) {
      ++count;
      return detail::with_node(description, [&] {
        return driver().GraphExecNodeSetParams(exec_.native(), node, &description);
      });
    };
    for (const std::uint32_t index : changed) {
      if (table_.has(index) && !table_.update(round, index)) continue;
      if (const CUresult status = set(nodes_[index], describe(round, index))) return status;
    }
    for (std::size_t chunk = 0; chunk < table_.chunks(); ++chunk) {
      if (!table_.take_change(chunk)) continue;
      if (const CUresult status = set(writers_[chunk], describe_writer(chunk))) return status;
    }
    return CUDA_SUCCESS;
  }

  Result<void> launch(Operation& operation, RoundHoldings& holdings) const {
    Tracked* const own[] = {memory_.get(),
                            static_cast<ExecBlock*>(Internals::block(exec_))->disposer.get()};
    for (Tracked* const block : own) {
      if (block != nullptr) holdings.hold(*block);
      CULVERT_DETAIL_TRY(operation.admit(block));
    }
    return operation.call(with_reclaim([&] { return launch_graph(exec_.native(), operation); }));
  }

  [[nodiscard]] const Graph& graph() const noexcept { return graph_; }

  /// Held so that no other kernel reuses the handle of one of theirs while the graph is cached.
  List<Ref<Tracked>> modules;
  std::size_t width;  ///< The most nodes that can run side by side, roughly.

 private:
  RoundGraph(const Round& round, const Plan& plan, bool programmatic_edges, Context& context)
      : width(plan.width()),
        context_(&context),
        overlaps_(round, plan, programmatic_edges),
        table_(round, overlaps_),
        nodes_(plan.nodes) {}

  /// Valid until the next description.
  CUgraphNodeParams describe(const Round& round, std::size_t index) {
    if (!table_.has(index)) {
      return round.visit(index, arguments_,
                         [&](const auto& work) { return describe_node(work, context_->handle); });
    }
    const Round::KernelNote& kernel = *round.kernel(index);
    triggers_ = overlaps_.may_trigger(index);
    return describe_kernel(kernel.functor->from_table, kernel.shape, table_.place_of(index),
                           nullptr, &triggers_);
  }

  CUgraphNodeParams describe_writer(std::size_t chunk) {
    constexpr unsigned threads = FunctorFacts::writer_threads;
    const std::size_t first = chunk * ArgumentTable::chunk_words;
    const std::size_t left = table_.size() - first;
    count_ = static_cast<unsigned>(left < ArgumentTable::chunk_words ? left
                                                                     : ArgumentTable::chunk_words);
    const LaunchShape shape{{(count_ + threads - 1) / threads, 1, 1}, {threads, 1, 1}, 0, {}, 0, 0};
    return describe_kernel(table_.writer(), shape, first, table_.words_of(chunk), &count_);
  }

  /// A kernel that takes `before` unless that is null, the address of a word of the table, and
  /// `after`.
  CUgraphNodeParams describe_kernel(CUfunction function, const LaunchShape& shape, std::size_t word,
                                    void* before, void* after) {
    place_ = static_cast<Bits*>(memory_->data) + word;
    arguments_.clear();
    if (before != nullptr) arguments_.push_back(before);
    arguments_.push_back(static_cast<void*>(&place_));
    arguments_.push_back(after);
    return describe_node(KernelWork{function, shape, {}, arguments_.data(), nullptr}, nullptr);
  }

  /// The writers follow each other, which keeps a graph without branches so.
  CUresult add_writer(CUgraph graph, std::size_t chunk) {
    table_.take_change(chunk);
    CUgraphNodeParams description = describe_writer(chunk);
    CUgraphNode* const node = &writers_.push_back(nullptr);
    return driver().GraphAddNode(node, graph, chunk != 0 ? node - 1 : nullptr, nullptr,
                                 chunk != 0 ? 1 : 0, &description);
  }

  CUresult add_node(CUgraph graph, const Round& round, std::uint32_t node,
                    std::span<const std::uint32_t> dependencies) {
    List<CUgraphNode> after;
    List<CUgraphEdgeData> edges;
    for (const std::uint32_t dependency : dependencies) {
      after.push_back(nodes_[dependency]);
      CUgraphEdgeData& edge = edges.push_back({});
      if (overlaps_.has_edge(dependency, node)) {
        edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
        edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      }
    }
    if (dependencies.empty() && !writers_.empty()) after.push_back(writers_.back());

    CUgraphNodeParams description{};
    description.type = CU_GRAPH_NODE_TYPE_EMPTY;
    if (node < round.size()) description = describe(round, node);
    return detail::with_node(description, [&] {
      return driver().GraphAddNode(&nodes_[node], graph, after.data(),
                                   edges.empty() ? nullptr : edges.data(), after.size(),
                                   &description);
    });
  }

  Context* context_;
  Overlaps overlaps_;
  ArgumentTable table_;
  Ref<Allocation> memory_;
  Graph graph_;  ///< Patching needs it.
  GraphExec exec_;
  List<CUgraphNode> nodes_;
  List<CUgraphNode> writers_;

  // What the last description points to.
  List<void*> arguments_;
  Bits* place_ = nullptr;
  unsigned count_ = 0;
  bool triggers_ = false;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

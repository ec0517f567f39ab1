#pragma once

// Each node is captured into the graph, on a stream of the builder's own. So every operation works
// as it does in a capture, with the same checks and ownership, and no capture stays open between
// calls.

#include <culvert/graph/graph_builder.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<GraphBuilder> GraphBuilder::create(DeviceChoice device, Location where) {
  const detail::Call call{"GraphBuilder::create", where};
  CULVERT_DETAIL_ASSIGN(detail::Context* const context, detail::chosen_context(device, call));
  GraphBuilder builder;
  CULVERT_DETAIL_ASSIGN(builder.stream_, detail::create_stream(*context, {}, call));
  CUgraph handle = nullptr;
  CULVERT_DETAIL_TRY(
      call(detail::run_in(*context, [&] { return detail::driver().GraphCreate(&handle, 0); })));
  auto contents = detail::make_block<detail::CaptureState>(detail::CaptureState::Origin::culvert,
                                                           cuuint64_t{0});
  contents->close();
  builder.graph_ = detail::make_block<detail::GraphBlock>(*context, handle, std::move(contents));
  return builder;
}

CULVERT_DETAIL_BODY Result<void> GraphBuilder::check_usable(const detail::Call& call) const {
  return graph_ ? graph_->contents->outcome() : call.moved_from("builder");
}

CULVERT_DETAIL_BODY Error GraphBuilder::spoil(const Error& error) const {
  graph_->contents->note_failure(error);
  return error;
}

CULVERT_DETAIL_BODY Result<const detail::NodeBlock*> GraphBuilder::own(
    const BuilderNode& node, const detail::Call& call) const {
  const detail::NodeBlock* const block = detail::Internals::block(node);
  if (block == nullptr) return spoil(call.moved_from("node"));
  if (block->graph.get() == graph_.get()) return block;
  return spoil(call.invalid({to_string(node), " belongs to another graph"}));
}

CULVERT_DETAIL_BODY Result<void> GraphBuilder::capture_into(const StreamRef& stream, Body body,
                                                            const detail::Call& call) {
  CULVERT_DETAIL_TRY(check_usable(call));
  detail::CaptureState& contents = *graph_->contents;
  Result<void> outcome = call.fail(cudaErrorUnknown, {"its body threw an exception"});
  const detail::ScopeExit note{[&] {
    if (!outcome) contents.note_failure(outcome.error());
    // CUDA may have destroyed the graph of a capture that was invalidated.
    if (contents.damaged) graph_->graph = nullptr;
  }};
  outcome = [&]() -> Result<void> {
    CULVERT_DETAIL_ASSIGN(const auto open,
                          detail::OpenCapture::begin(stream, CU_STREAM_CAPTURE_MODE_RELAXED, call,
                                                     graph_->graph, graph_->contents));
    if (const Result<void> ran = body(stream); !ran)
      return detail::first_cause(ran.error(), *open->state);
    CUgraph unused = nullptr;
    CULVERT_DETAIL_TRY(open->finish(unused, call));
    return {};
  }();
  return outcome;
}

CULVERT_DETAIL_BODY Result<BuilderNode> GraphBuilder::add_node(const After& after, Body body,
                                                               Work work, const StreamRef* given) {
  const detail::Call call{"GraphBuilder::add", after.where_};
  CULVERT_DETAIL_TRY(check_usable(call));
  detail::List<std::size_t> indices;
  detail::List<CUgraphNode> handles;
  for (const BuilderNode& earlier : after.nodes_) {
    CULVERT_DETAIL_ASSIGN(const detail::NodeBlock* const block, own(earlier, call));
    indices.erase(block->index);  // CUDA refuses a dependency that is named twice.
    handles.erase(block->last);
    indices.push_back(block->index);
    handles.push_back(block->last);
  }
  auto node = detail::make_block<detail::NodeBlock>();
  const auto place = [&](detail::Operation& operation) {
    if (&operation.context->base() != &graph_->context->base()) {
      return Result<void>{call.fail(
          cudaErrorInvalidDevice,
          {"the graph is for device ", graph_->context->device,
           ", but the stream is in another context, on device ", operation.context->device})};
    }
    if (handles.empty()) return Result<void>{};
    return call(detail::driver().StreamUpdateCaptureDependencies(
        operation.stream, handles.data(), nullptr, handles.size(),
        CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  };
  const auto close = [&](detail::Operation& operation) {
    return close_node(*node, operation, work, handles);
  };
  CULVERT_DETAIL_TRY(capture_into(
      given != nullptr ? *given : static_cast<const StreamRef&>(stream_),
      [&](const StreamRef& stream) -> Result<void> {
        CULVERT_DETAIL_TRY(detail::enqueue_on({stream, call.where}, call.operation, place));
        CULVERT_DETAIL_TRY(body(stream));
        return detail::enqueue_on({stream, call.where}, call.operation, close);
      },
      call));
  node->graph = graph_;
  node->index = dependencies_.size();
  dependencies_.push_back(std::move(indices));
  return detail::Internals::make<BuilderNode>(std::move(node));
}

CULVERT_DETAIL_BODY Result<void> GraphBuilder::close_node(detail::NodeBlock& node,
                                                          detail::Operation& operation, Work work,
                                                          const detail::List<CUgraphNode>& after) {
  const detail::Call& call = operation.call;
  CULVERT_DETAIL_ASSIGN(detail::CaptureEdge edge, operation.capture_edge());
  bool has_moved = edge.count == 1;
  for (CUgraphNode earlier : after) has_moved = has_moved && edge.nodes[0] != earlier;
  std::size_t count = parts_ + (has_moved ? 1 : 0);
  // Counting a graph's nodes takes longer the more there are.
  if (work != Work::single)
    CULVERT_DETAIL_TRY(call(detail::driver().GraphGetNodes(edge.graph, nullptr, &count)));
  if (count == parts_ && work == Work::users) {
    return call.invalid(
        {"the body enqueued nothing on the stream that it was given. If it calls a library whose "
         "handle is bound to another stream, that work has run now: pass that stream to `add`"});
  }
  if (count == parts_ || edge.count != 1) {
    CUgraphNodeParams join{};
    join.type = CU_GRAPH_NODE_TYPE_EMPTY;
    CULVERT_DETAIL_TRY(detail::add_node(operation, join));
    CULVERT_DETAIL_ASSIGN(edge, operation.capture_edge());
    ++count;
  }
  node.last = edge.nodes[0];
  node.parts.push_back(node.last);
  if (count > parts_ + 1) {
    detail::List<CUgraphNode> all(count);  // In the order in which they were added.
    CULVERT_DETAIL_TRY(call(detail::driver().GraphGetNodes(edge.graph, all.data(), &count)));
    node.parts = {all.begin() + parts_, all.end()};
  }
  parts_ = count;
  return {};
}

CULVERT_DETAIL_BODY Result<BuilderNode> GraphBuilder::add_record(const After& after,
                                                                 const EventRef& event) {
  return add_node(after, [&](const StreamRef& stream) {
    return event.record({stream, after.where_}, InCapture::external);
  });
}

CULVERT_DETAIL_BODY Result<BuilderNode> GraphBuilder::add_wait(const After& after,
                                                               const EventRef& event) {
  return add_node(after, [&](const StreamRef& stream) {
    return stream.wait(event, InCapture::external, after.where_);
  });
}

CULVERT_DETAIL_BODY Result<BuilderNode> GraphBuilder::add_join(const After& after) {
  return add_node(after, [](const StreamRef& /*stream*/) { return Result<void>{}; });
}

CULVERT_DETAIL_BODY Result<BuilderNode> GraphBuilder::add_graph(const After& after,
                                                                const Graph& child) {
  const auto add_child = [&](detail::Operation& operation) -> Result<void> {
    detail::GraphBlock* const source = detail::Internals::block(child);
    if (source == nullptr) return operation.call.moved_from("graph");
    const auto lease = detail::make_block<detail::Lease>(source->contents);
    CULVERT_DETAIL_TRY(operation.admit(lease.get()));
    if (lease->has_pageable_source() && operation.is_behind_deferred_host_work()) {
      return operation.call.refused_in_capture(
          "the child graph would read pageable memory before this graph's callbacks have run");
    }
    if (lease->has_pageable_source()) operation.note_pageable_source();
    if (lease->has_host_work()) CULVERT_DETAIL_TRY(operation.note_host_work());
    if (source->contents && source->contents->prioritized) graph_->contents->prioritized = true;
    operation.watch({detail::Deed::Kind::graph, source->contents.get()});
    CUgraphNodeParams description{};
    description.type = CU_GRAPH_NODE_TYPE_GRAPH;
    description.graph.graph = source->graph;
    const std::scoped_lock lock{source->mutex};
    Result<void> added = detail::add_node(operation, description);
    if (added != Unexpected{cudaErrorNotSupported}) return added;
    return operation.call.fail(cudaErrorNotSupported,
                               {"a child graph cannot have conditional or allocation nodes"});
  };
  return add_node(after, [&](const StreamRef& stream) {
    return detail::enqueue_on({stream, after.where_}, "GraphBuilder::add_graph", add_child);
  });
}

CULVERT_DETAIL_BODY bool GraphBuilder::waits_for(std::size_t later, std::size_t earlier) const {
  detail::List<char> seen(dependencies_.size());
  for (auto open = detail::List<std::size_t>::only(later); !open.empty();) {
    const std::size_t index = open.back();
    open.pop_back();
    if (index == earlier) return true;
    if (std::exchange(seen[index], char{1}) != 0) continue;
    for (const std::size_t dependency : dependencies_[index]) open.push_back(dependency);
  }
  return false;
}

CULVERT_DETAIL_BODY Result<void> GraphBuilder::add_dependency(const BuilderNode& earlier,
                                                              const BuilderNode& later,
                                                              Location where) {
  const detail::Call call{"GraphBuilder::add_dependency", where};
  CULVERT_DETAIL_TRY(check_usable(call));
  CULVERT_DETAIL_ASSIGN(const detail::NodeBlock* const from, own(earlier, call));
  CULVERT_DETAIL_ASSIGN(const detail::NodeBlock* const to, own(later, call));
  if (waits_for(from->index, to->index)) {
    return spoil(call.invalid(
        {"that makes a cycle: ", to_string(earlier), " is, or waits for, ", to_string(later)}));
  }
  for (const std::size_t known : dependencies_[to->index]) {
    if (known == from->index) return {};
  }
  if (graph_->contents->has_pageable_source && graph_->contents->has_host_work) {
    return spoil(call.refused_in_capture(
        "CUDA reads the pageable source of a copy before any callback has run: add the callback "
        "first and name it when you add the copy, or use a PinnedBuffer"));
  }
  for (CUgraphNode part : to->parts) {
    const Result<void> added = call(detail::run_in(*graph_->context, [&] {
      return detail::driver().GraphAddDependencies(graph_->graph, &from->last, &part, nullptr, 1);
    }));
    if (!added) return spoil(added.error());
  }
  dependencies_[to->index].push_back(from->index);
  return {};
}

CULVERT_DETAIL_BODY Result<Condition> GraphBuilder::make_condition(ConditionOptions options,
                                                                   Location where) {
  const detail::Call call{"GraphBuilder::make_condition", where};
  Result<Condition> made = call.fail(cudaErrorUnknown);
  CULVERT_DETAIL_TRY(capture_into(
      stream_,
      [&](const StreamRef& stream) {
        made = Condition::create({stream, where}, options);
        return Result<void>{};
      },
      call));
  return made;
}

CULVERT_DETAIL_BODY Result<Selector> GraphBuilder::make_selector(unsigned initial, Location where) {
  const detail::Call call{"GraphBuilder::make_selector", where};
  Result<Selector> made = call.fail(cudaErrorUnknown);
  CULVERT_DETAIL_TRY(capture_into(
      stream_,
      [&](const StreamRef& stream) {
        made = Selector::create({stream, where}, initial);
        return Result<void>{};
      },
      call));
  return made;
}

CULVERT_DETAIL_BODY Result<Graph> GraphBuilder::finish(Location where) {
  const detail::Call call{"GraphBuilder::finish", where};
  if (graph_ && !graph_->contents->begin_ending())
    return call.fail(cudaErrorIllegalState, {"it was called from the body of a node"});
  GraphBuilder last = std::move(*this);
  CULVERT_DETAIL_TRY(last.check_usable(call));
  return detail::Internals::make<Graph>(std::move(last.graph_));
}

CULVERT_DETAIL_BODY std::string culvert_describe(const After& after) {
  return detail::text({"After(", after.nodes_.size(), " nodes)"});
}

CULVERT_DETAIL_BODY std::string culvert_describe(const GraphBuilder& builder) {
  return builder.graph_ ? detail::text({"GraphBuilder(", builder.dependencies_.size(), " nodes)"})
                        : "GraphBuilder(empty)";
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE

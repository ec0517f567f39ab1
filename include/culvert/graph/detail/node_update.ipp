#pragma once

#include <culvert/graph/builder_node.hpp>
#include <culvert/graph/detail/node_recorder.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

namespace detail {

/// What one node has used since its latest update.
struct Patch final : Block {
  [[nodiscard]] bool uses_the_same(const Patch& other) const noexcept {
    const auto same = [](const List<Ref<Block>>& a, const List<Ref<Block>>& b) {
      bool all = a.size() == b.size();
      for (std::size_t i = 0; all && i < a.size(); ++i) all = a[i].get() == b[i].get();
      return all;
    };
    return same(declared, other.declared) && same(found, other.found) &&
           has_host_work == other.has_host_work && has_pageable_source == other.has_pageable_source;
  }

  CUgraphNode node = nullptr;
  List<Ref<Block>> declared;
  List<Ref<Block>> found;
  bool has_host_work = false;
  bool has_pageable_source = false;
};

/// What an executable uses once nodes were updated: `original`, and the patches. It never changes.
struct Patches final : Block {
  [[nodiscard]] const Patch* find(CUgraphNode node) const noexcept {
    for (const Ref<Patch>& patch : all) {
      if (patch->node == node) return patch.get();
    }
    return nullptr;
  }

  Ref<CaptureState> original;
  List<Ref<Patch>> all;
  Ref<CaptureState> contents;  ///< Holds the others, in the form that a lease takes.
};

/// Null if there are none, or if `GraphExec::update` has replaced every node since.
inline const Patches* patches_of(const ExecBlock& exec) noexcept {
  return static_cast<const Patches*>(exec.lease->patches.get());
}

/// The patches of `exec`, with `patch` in place of its node's earlier one.
inline Result<Ref<Patches>> with_patch(const ExecBlock& exec, const Ref<Patch>& patch,
                                       const Call& call) {
  auto next = make_block<Patches>();
  next->original = exec.lease->contents;
  if (const Patches* const earlier = patches_of(exec)) {
    next->original = earlier->original;
    next->all = earlier->all;
  }
  next->all.erase_if([&](const Ref<Patch>& other) { return other->node == patch->node; });
  next->all.push_back(patch);
  next->contents = make_block<CaptureState>(CaptureState::Origin::culvert, cuuint64_t{0});
  CaptureState& contents = *next->contents;
  contents.close();
  const auto original = make_block<Lease>(next->original);
  if (!original->holds_nothing()) CULVERT_DETAIL_TRY(contents.use(*original, nullptr, call));
  contents.has_host_work = original->has_host_work();
  contents.has_pageable_source = original->has_pageable_source();
  for (const Ref<Patch>& each : next->all) {
    for (const Ref<Block>& block : each->declared)
      CULVERT_DETAIL_TRY(contents.use(static_cast<Tracked&>(*block), nullptr, call));
    for (const Ref<Block>& block : each->found) contents.keep_found(*block);
    if (each->has_host_work) contents.has_host_work = true;
    if (each->has_pageable_source) contents.has_pageable_source = true;
  }
  return next;
}

/// Runs `change`, which changes a node of `exec` to use what `patch` has, and keeps that alive.
inline Result<void> apply_patch(ExecBlock& exec, const NodeBlock& node, const Ref<Patch>& patch,
                                FunctionRef<Result<void>()> change, const Call& call) {
  ContextScope scope;
  CULVERT_DETAIL_TRY(call(scope.enter(exec.context->handle)));
  const RelaxedScope relaxed;
  const std::scoped_lock lock{exec.mutex, node.graph->mutex};
  const Setting postponing{this_thread().postponing, true};
  const Patches* const earlier = patches_of(exec);
  const Patch* const before = earlier != nullptr ? earlier->find(patch->node) : nullptr;
  if (before != nullptr && before->uses_the_same(*patch)) return change();
  if (exec.tied && (!patch->declared.empty() || !patch->found.empty())) {
    return call.fail(
        cudaErrorIllegalState,
        {"raw launches would not keep the node's new buffers alive: use GraphExec::update, or "
         "instantiate without raw_launches and before Graph::native"});
  }
  CULVERT_DETAIL_ASSIGN(Ref<Patches> next, with_patch(exec, patch, call));
  CULVERT_DETAIL_TRY(change());
  if (exec.scopes != 0) exec.replaced.push_back(exec.lease);
  exec.lease = make_block<Lease>(next->contents);
  exec.lease->patches = std::move(next);
  return {};
}

/// Whether `node` may start before one of its dependencies has ended.
inline Result<bool> starts_early(CUgraphNode node, const Call& call) {
  std::size_t count = 0;
  CULVERT_DETAIL_TRY(call(driver().GraphNodeGetDependencies(node, nullptr, nullptr, &count)));
  if (count == 0) return false;
  List<CUgraphNode> before(count);
  List<CUgraphEdgeData> edges(count);
  CULVERT_DETAIL_TRY(
      call(driver().GraphNodeGetDependencies(node, before.data(), edges.data(), &count)));
  bool any = false;
  for (const CUgraphEdgeData& edge : edges)
    any = any || edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  return any;
}

/// CUDA would keep the node's own attributes without a word.
inline Result<void> check_attributes(CUgraphNode node, CUfunction function,
                                     const LaunchShape& shape, const Call& call) {
  CUkernelNodeAttrValue cooperative{};
  CUkernelNodeAttrValue cluster{};
  CUkernelNodeAttrValue priority{};
  const Driver& api = driver();
  CULVERT_DETAIL_TRY(
      call(api.GraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &cooperative)));
  CULVERT_DETAIL_TRY(
      call(api.GraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &cluster)));
  CULVERT_DETAIL_TRY(
      call(api.GraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &priority)));
  const auto [x, y, z] = cluster.clusterDim;
  int own_cluster = 0;
  if (x * y * z > 1)
    api.FuncGetAttribute(&own_cluster, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, function);
  const bool same_cluster =
      (shape.options & LaunchShape::clustered) != 0
          ? x == shape.cluster[0] && y == shape.cluster[1] && z == shape.cluster[2]
          : x * y * z <= 1 || own_cluster != 0;
  const char* changed = same_cluster ? nullptr : "cluster";
  if ((cooperative.cooperative != 0) != ((shape.options & LaunchShape::cooperative) != 0))
    changed = "cooperativeness";
  if (priority.priority != shape.priority) changed = "priority";
  CULVERT_DETAIL_ASSIGN(const bool early, starts_early(node, call));
  if (early && (shape.options & LaunchShape::programmatic) == 0) changed = "programmatic start";
  if (changed == nullptr) return {};
  return call.invalid(
      {"the launch differs from the node in its ", changed, ", which CUDA cannot update"});
}

/// CUDA refuses a copy that names its memory otherwise than the node does.
inline Result<void> match_memory_types(CUgraphNode node, CUDA_MEMCPY3D& copy, const Call& call) {
  CUDA_MEMCPY3D before{};
  CULVERT_DETAIL_TRY(call(driver().GraphMemcpyNodeGetParams(node, &before)));
  for (const auto& [type, address] : {std::pair{before.srcMemoryType, copy.srcDevice},
                                      std::pair{before.dstMemoryType, copy.dstDevice}}) {
    CULVERT_DETAIL_ASSIGN(const PointerFacts facts, inspect(to_pointer(address), call));
    const bool on_host =
        facts.residence == Residence::pinned || facts.residence == Residence::pageable;
    if (type == CU_MEMORYTYPE_UNIFIED || facts.residence == Residence::managed ||
        on_host == (type == CU_MEMORYTYPE_HOST))
      continue;
    return call.invalid({"the memory at ", to_pointer(address), " is on the ",
                         on_host ? "host" : "device",
                         ", but a node's copy must keep its kinds of memory"});
  }
  copy.srcMemoryType = before.srcMemoryType;
  copy.dstMemoryType = before.dstMemoryType;
  if (copy.srcMemoryType == CU_MEMORYTYPE_HOST)
    copy.srcHost = to_pointer(std::exchange(copy.srcDevice, 0));
  if (copy.dstMemoryType == CU_MEMORYTYPE_HOST)
    copy.dstHost = to_pointer(std::exchange(copy.dstDevice, 0));
  return {};
}

inline Result<ExecBlock*> open_exec(GraphExec& exec, const BuilderNode& node, const Call& call) {
  if (exec.native() == nullptr) return call.moved_from("executable graph");
  if (node.native() == nullptr) return call.moved_from("node");
  if (in_callback()) return call.fail(cudaErrorNotPermitted);
  return static_cast<ExecBlock*>(Internals::block(exec));
}

CULVERT_DETAIL_BODY Result<void> update_node(GraphExec& exec, const BuilderNode& node,
                                             FunctionRef<Result<void>(Recorder&)> body,
                                             const Call& call) {
  CULVERT_DETAIL_ASSIGN(ExecBlock* const target, open_exec(exec, node, call));
  const NodeBlock& block = *Internals::block(node);
  if (block.parts.size() != 1) {
    return call.fail(cudaErrorNotSupported, {"the node is made of ", block.parts.size(),
                                             " of CUDA's: use GraphExec::update"});
  }
  sweep(Sweep::quick);
  NodeRecorder recorder{*target->context, call};
  CULVERT_DETAIL_TRY(recorder.finish(body(recorder)));
  const auto patch = make_block<Patch>();
  patch->node = block.last;
  patch->declared.swap(recorder.declared);
  patch->found.swap(recorder.found);
  patch->has_host_work = recorder.has_host_work();
  patch->has_pageable_source = recorder.has_pageable_source();
  CUgraphNodeParams& description = recorder.description;
  const auto change = [&]() -> Result<void> {
    CUgraphNodeType type{};
    CULVERT_DETAIL_TRY(call(driver().GraphNodeGetType(block.last, &type)));
    if (type != description.type) {
      return call.invalid({"the node is `", label_of(block.last, type),
                           "`, and cannot become work of another kind"});
    }
    if (type == CU_GRAPH_NODE_TYPE_KERNEL)
      CULVERT_DETAIL_TRY(
          check_attributes(block.last, description.kernel.func, recorder.shape, call));
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY)
      CULVERT_DETAIL_TRY(match_memory_types(block.last, description.memcpy.copyParams, call));
    if (patch->has_pageable_source && target->lease->has_host_work())
      return call.invalid(
          {"CUDA would read the pageable source before the graph's callbacks: use a PinnedBuffer"});
    const CUresult status = driver().GraphExecNodeSetParams(target->exec, block.last, &description);
    if (status != CUDA_ERROR_INVALID_VALUE) return call(status);
    return call.invalid(
        {"the executable was not made from the node's graph, or CUDA cannot make this change: a "
         "copy or a fill must have one row, and keep its kinds of memory"});
  };
  return apply_patch(*target, block, patch, change, call);
}

}  // namespace detail

CULVERT_DETAIL_BODY Result<void> set_node_enabled(GraphExec& exec, const BuilderNode& node,
                                                  bool enabled, Location where) {
  const detail::Call call{"set_node_enabled", where};
  CULVERT_DETAIL_ASSIGN(detail::ExecBlock* const target, detail::open_exec(exec, node, call));
  const detail::NodeBlock& block = *detail::Internals::block(node);
  const auto change = [&]() -> Result<void> {
    detail::List<CUgraphNode> work;
    for (CUgraphNode part : block.parts) {
      CUgraphNodeType type{};
      CULVERT_DETAIL_TRY(call(detail::driver().GraphNodeGetType(part, &type)));
      if (type == CU_GRAPH_NODE_TYPE_EMPTY) continue;
      if (type > CU_GRAPH_NODE_TYPE_MEMSET) {
        return call.fail(cudaErrorNotSupported,
                         {"CUDA can disable only kernels, copies and fills, not `",
                          detail::label_of(part, type), "`"});
      }
      work.push_back(part);
    }
    for (CUgraphNode part : work) {
      const CUresult status =
          detail::driver().GraphNodeSetEnabled(target->exec, part, enabled ? 1 : 0);
      if (status == CUDA_ERROR_INVALID_VALUE)
        return call.invalid({"the executable was not made from the node's graph"});
      CULVERT_DETAIL_TRY(call(status));
    }
    return {};
  };
  // The empty patch ends what the diagnostics have noted about the graph, which no longer holds.
  return detail::apply_patch(*target, block, detail::make_block<detail::Patch>(), change, call);
}

CULVERT_DETAIL_BODY std::string culvert_describe(const BuilderNode& node) {
  return node.block_ ? detail::text({"BuilderNode(", node.block_->index, ")"})
                     : "BuilderNode(empty)";
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE

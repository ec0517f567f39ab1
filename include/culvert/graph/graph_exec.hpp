#pragma once

#include <culvert/core/detail/reclaim.hpp>
#include <culvert/graph/detail/graph_block.hpp>
#include <culvert/stream/detail/operation.hpp>

namespace culvert {

class Graph;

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

/// Owns a graph that is ready to launch; made by `Graph::instantiate`. It keeps all that the graph
/// uses alive until its last launch is done, and may be destroyed while launches are in flight.
class GraphExec {
 public:
  /// Empty, like a moved-from one: every call on it gives an error.
  GraphExec() = default;
  /// Leaves `other` empty.
  GraphExec(GraphExec&& other) noexcept = default;
  /// Leaves `other` empty.
  GraphExec& operator=(GraphExec&& other) noexcept = default;
  ~GraphExec() = default;

  /// Takes `exec`, made on the current device, over. After an error it is still the caller's.
  static Result<GraphExec> adopt(cudaGraphExec_t exec, Location where = Location::current()) {
    const detail::Call call{"GraphExec::adopt", where};
    if (exec == nullptr) return call.invalid({"the handle is null"});
    CULVERT_ASSIGN(detail::Context* const context, detail::current_context(call));
    return GraphExec{detail::make_block<detail::ExecBlock>(
        *context, exec, detail::GraphBlock{*context, nullptr, {}})};
  }

  /// Enqueues one run. Does not block. CUDA does not allow this in a capture.
  Result<void> launch(const Target& target) const {
    if (block_ && try_launch(detail::Internals::sink(target))) return {};
    return enqueue(target, "GraphExec::launch", &detail::Driver::GraphLaunch);
  }

  /// Enqueues the set-up that the first launch would otherwise pay for.
  Result<void> upload(const Target& target) const {
    return enqueue(target, "GraphExec::upload", &detail::Driver::GraphUpload);
  }

  /// Makes later launches do what `graph` does, which must have the same topology. What the old
  /// graph used is released once the launches so far are done. On failure nothing changes.
  template <std::same_as<Graph> G>
  Result<void> update(const G& graph, Location where = Location::current()) {
    const detail::Call call{"GraphExec::update", where};
    detail::GraphBlock* const source = detail::Internals::block(graph);
    if (!block_ || source == nullptr) return call.moved_from(block_ ? "graph" : "executable graph");
    if (detail::in_callback()) return call.fail(cudaErrorNotPermitted);
    auto lease = detail::make_block<detail::Lease>(source->contents);
    const std::scoped_lock lock{block_->mutex, source->mutex};
    if (block_->tied) CULVERT_TRY(call(source->tie()));
    CUgraphExecUpdateResultInfo info{};
    const CUresult status = run_in(*block_->context, [&] {
      return detail::driver().GraphExecUpdate(block_->exec, source->graph, &info);
    });
    if (status == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) {
      return call.fail(cudaErrorGraphExecUpdateFailure, {detail::explain_update(info.result)});
    }
    CULVERT_TRY(call(status));
    std::swap(block_->lease, lease);
    return {};
  }

  /// A second owner of the same executable.
  [[nodiscard]] GraphExec share() const noexcept { return GraphExec{block_}; }

  /// The handle. Culvert does not see raw launches of it: admit `keeps(exec)` to an `Enqueue`
  /// around them, or instantiate with `raw_launches`.
  [[nodiscard]] cudaGraphExec_t native() const noexcept { return block_ ? block_->exec : nullptr; }

  /// Gives the handle up, for the caller to destroy. An error while it is shared, and if it keeps
  /// anything alive but was not instantiated with `raw_launches`.
  Result<cudaGraphExec_t> release(Location where = Location::current()) {
    const detail::Call call{"GraphExec::release", where};
    CULVERT_TRY(detail::check_sole_owner(block_.get(), "executable graph", call));
    if (!block_->tied && !block_->lease->holds_nothing()) {
      return call.fail(cudaErrorIllegalState, {"the raw handle would not keep the graph's buffers "
                                               "alive: instantiate with {.raw_launches = true}"});
    }
    const auto block = std::move(block_);
    return std::exchange(block->exec, nullptr);
  }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const GraphExec& exec) {
    if (!exec.block_) return "GraphExec(empty)";
    return detail::text({"GraphExec(", static_cast<const void*>(exec.native()), ")"});
  }

  explicit GraphExec(detail::Ref<detail::ExecBlock> block) noexcept : block_(std::move(block)) {}
  [[nodiscard]] detail::Tracked* block() const noexcept {
    if (!block_) return detail::moved_from_owner();
    const std::scoped_lock lock{block_->mutex};
    return block_->lease.get();
  }

  /// The usual case, in which nothing new is to be tracked. See `Operation::try_untracked`.
  [[nodiscard]] bool try_launch(const detail::Sink& sink) const {
    return detail::Operation::try_untracked(sink, [&] {
      const std::unique_lock lock{block_->mutex, std::try_to_lock};
      const bool ready =
          lock.owns_lock() && (block_->lease->holds_nothing() ||
                               (sink.lane != nullptr && block_->lease->knows(*sink.lane)));
      return ready ? detail::driver().GraphLaunch(block_->exec, sink.stream) : CUDA_ERROR_NOT_READY;
    });
  }

  Result<void> enqueue(const Target& target, const char* name,
                       decltype(&detail::Driver::GraphLaunch) function) const {
    detail::Ref<detail::Lease> lease;  // An update must not release it before its use is fenced.
    return detail::enqueue_on(target, name, [&](detail::Operation& operation) -> Result<void> {
      const detail::Call& call = operation.call;
      if (!block_) return call.moved_from("executable graph");
      if (operation.capture) return call.refused_in_capture("CUDA cannot capture a graph's launch");
      const std::scoped_lock lock{block_->mutex};
      if (!block_->lease->holds_nothing()) lease = block_->lease;
      CULVERT_TRY(operation.admit(lease.get()));
      return call((detail::driver().*function)(block_->exec, operation.stream));
    });
  }

  detail::Ref<detail::ExecBlock> block_;
};

}  // namespace culvert

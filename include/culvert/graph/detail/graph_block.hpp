#pragma once

#include <culvert/stream/detail/capture_state.hpp>

#include <mutex>

namespace culvert::detail {

struct GraphBlock final : Block {
  GraphBlock(Context& home, CUgraph handle, Ref<CaptureState> used, bool is_tied = false) noexcept
      : Block(&home), graph(handle), contents(std::move(used)), tied(is_tied) {}
  ~GraphBlock() override {
    if (graph != nullptr) report_release(driver().GraphDestroy(graph), "destroying a graph");
  }

  /// Lets CUDA hold `contents`, before the handle goes where Culvert cannot follow. Needs `mutex`.
  CUresult tie() noexcept {
    if (tied || !contents || contents->keeps_nothing()) return CUDA_SUCCESS;
    const CUresult status = run_in(*context, [&] { return tie_to_graph(*contents, graph); });
    tied = status == CUDA_SUCCESS;
    return status;
  }

  CUgraph graph;
  const Ref<CaptureState> contents;  ///< Null for an adopted graph.
  bool tied;
  std::mutex mutex;  ///< CUDA's graphs are not thread-safe.
};

/// Holds what a graph uses, for as long as the launches that were made with it.
struct Lease final : Tracked {
  explicit Lease(Ref<CaptureState> used) noexcept : contents(std::move(used)) {}

  [[nodiscard]] std::span<const Ref<Fence>> births() const noexcept override {
    return contents ? contents->births() : std::span<const Ref<Fence>>{};
  }
  [[nodiscard]] bool holds_nothing() const noexcept {
    return !contents || contents->keeps_nothing();
  }

  const Ref<CaptureState> contents;
};

struct ExecBlock final : Block {
  ExecBlock(Context& home, CUgraphExec handle, const GraphBlock& source)
      : Block(&home), exec(handle), lease(make_block<Lease>(source.contents)), tied(source.tied) {}
  /// CUDA lets launches in flight finish.
  ~ExecBlock() override {
    if (exec != nullptr)
      report_release(driver().GraphExecDestroy(exec), "destroying an executable graph");
  }

  CUgraphExec exec;
  Ref<Lease> lease;
  bool tied;
  std::mutex mutex;
};

}  // namespace culvert::detail

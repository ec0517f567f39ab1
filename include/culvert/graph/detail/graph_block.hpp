#pragma once

#include <culvert/graph/detail/graph_links.hpp>
#include <culvert/stream/detail/capture_state.hpp>

#include <mutex>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

struct GraphBlock final : Block {
  GraphBlock(Context& home, CUgraph handle, Ref<CaptureState> used, bool is_tied = false) noexcept
      : Block(&home), graph(handle), contents(std::move(used)), tied(is_tied) {}

  Readiness poll() noexcept;

  /// Makes the graph keep `contents` alive, for launches that Culvert will not see. Needs `mutex`.
  CUresult tie() noexcept;

  CUgraph graph;
  const Ref<CaptureState> contents;  ///< Null for an adopted graph.
  bool tied;
  std::mutex mutex;  ///< CUDA's graphs are not thread-safe.
};

/// Holds what a graph uses, until the launches that admitted this lease are done.
struct Lease final : Tracked {
  explicit Lease(Ref<CaptureState> used) noexcept : contents(std::move(used)) {
    if (contents) adopted_births = &contents->births();
  }

  [[nodiscard]] bool holds_nothing() const noexcept {
    return !contents || contents->keeps_nothing();
  }

  [[nodiscard]] bool has_pageable_source() const noexcept {
    return contents && contents->has_pageable_source;
  }
  [[nodiscard]] bool has_host_work() const noexcept { return contents && contents->has_host_work; }

  const Ref<CaptureState> contents;
  /// For work that was copied out of a graph, which may have user objects that the work needs.
  Ref<GraphBlock> source;
  Ref<Block> patches;  ///< Set if nodes were updated one by one: see node_update.ipp.
};

/// Destroys an executable once the launches that admitted this are done. Any earlier, CUDA would
/// wait for them if the graph has branches.
struct ExecDisposer final : Tracked {
  explicit ExecDisposer(Context& home) noexcept : Tracked(&home) {}

  Readiness poll() noexcept;

  CUgraphExec exec = nullptr;
};

/// An executable graph. As a `Proxy` it stands for `disposer` and `lease`, and for the leases in
/// `replaced`.
struct ExecBlock final : Proxy {
  ExecBlock(Context& home, CUgraphExec handle, const GraphBlock& source);
  /// Leaves the handle to `disposer`.
  ~ExecBlock();

  CUgraphExec exec;
  Ref<Lease> lease;
  const Ref<ExecDisposer> disposer;  ///< After `lease`, so that it ends before the modules do.

  bool tied;

 private:
  static void leases(Proxy& self, List<Ref<Block>>& tracked);
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/graph/detail/graph_block.ipp>
#endif

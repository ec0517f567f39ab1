#pragma once

#include <culvert/core/detail/config.hpp>

#include <cstddef>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// What a `Replay` did. Each round that succeeds counts under one of the first four, unless a graph
/// was allowed and it had no work.
struct ReplayCounters {
  std::size_t plain = 0;          ///< Rounds enqueued one operation at a time.
  std::size_t built = 0;          ///< Rounds for which a graph was built.
  std::size_t patched = 0;        ///< Rounds that changed some nodes of a graph.
  std::size_t reused = 0;         ///< Rounds that launched a graph as it was.
  std::size_t patched_nodes = 0;  ///< Over all patched rounds.
  std::size_t graphs = 0;         ///< In the cache now.

  // Each plain round also counts under one of these five.
  std::size_t plain_as_new = 0;      ///< It had not repeated yet, or was split into short parts.
  std::size_t plain_as_refused = 0;  ///< No graph could be had, or there was no room for one.
  std::size_t plain_as_faster = 0;   ///< Plain launches were measured to be faster.
  std::size_t plain_as_trial = 0;    ///< It was timed, to compare it with a graph.
  /// A raw call could have overtaken its operations: see `RawCalls`.
  std::size_t plain_as_unwatched = 0;

  std::size_t ordered_as_faster = 0;  ///< Rounds whose graph was faster without its branches.
  std::size_t captures = 0;           ///< Times that a call or a section was captured.
  std::size_t splits = 0;  ///< Times that notes were enqueued early, for work that came after them.

  // Each of these counts `enqueue`s that ran straight on the stream, and so split their round.
  std::size_t direct_as_impure = 0;      ///< The callable was not `pure`.
  std::size_t direct_as_new = 0;         ///< Its arguments had not repeated yet.
  std::size_t direct_as_allocating = 0;  ///< It allocates or frees in stream order.
  std::size_t direct_as_pageable = 0;    ///< It copies from or to pageable memory.
  /// It makes a call that a capture forbids, such as `cudaMalloc` or a wait, enqueues other work
  /// than kernels, copies and fills, takes a generator or a communicator, or gives a span of
  /// `with_pinned` to a call of Culvert.
  std::size_t direct_as_uncapturable = 0;
};

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

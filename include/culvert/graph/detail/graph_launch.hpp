#pragma once

// Launches an executable graph, so that a wait for the whole device covers it on any stream.

#include <culvert/stream/target.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

CUresult launch_graph(CUgraphExec exec, const Operation& operation) noexcept;

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/graph/detail/graph_launch.ipp>
#endif

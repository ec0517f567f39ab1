#pragma once

// Launches an executable graph, so that a wait for the whole device covers it on any stream.

#include <culvert/stream/target.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CUresult launch_graph(CUgraphExec exec, const Operation& operation) noexcept;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/graph/detail/graph_launch.ipp>
#endif

#pragma once

// The driver links a graph with its executables, its clones and its copies in other graphs, and
// does not lock those links: ending one while another thread ends or makes a relative corrupts the
// heap. Releases are made on any thread, so all such calls go through here.

#include <culvert/core/detail/function_ref.hpp>
#include <culvert/lifetime/detail/block.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Runs a driver call that copies from a graph. Several may run at once.
CUresult derive_graph(FunctionRef<CUresult()> call);

/// Runs a driver call that adds or sets a node, which copies the graph of a child.
template <class DriverCall>
CUresult with_node(const CUgraphNodeParams& node, const DriverCall& call) {
  return node.type == CU_GRAPH_NODE_TYPE_GRAPH ? detail::derive_graph(call) : call();
}

/// Call it with no lock, before copying a graph. Lets graphs end that other copies have held up for
/// long.
void make_way_for_graph_ends() noexcept;

/// For `poll`. Runs a driver call that destroys a graph or an executable, and says `ready`. Says
/// `waiting` instead of waiting for another thread, whose call may be a long one. A failure is
/// reported as that of `what`.
Readiness try_end_graph(FunctionRef<CUresult()> call, const char* what) noexcept;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/graph/detail/graph_links.ipp>
#endif

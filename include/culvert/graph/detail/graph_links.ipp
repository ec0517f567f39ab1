#pragma once

#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/core/detail/turnstile.hpp>
#include <culvert/graph/detail/graph_links.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

struct GraphLinks {
  static constexpr char part[] = "GraphLinks";
  Turnstile derivations;
};

CULVERT_DETAIL_BODY CUresult derive_graph(FunctionRef<CUresult()> call) {
  Turnstile& derivations = process_part<GraphLinks>().derivations;
  derivations.enter();
  const ScopeExit leave{[&derivations] { derivations.leave(); }};
  return call();
}

CULVERT_DETAIL_BODY Readiness try_end_graph(FunctionRef<CUresult()> call,
                                            const char* what) noexcept {
  Turnstile& derivations = process_part<GraphLinks>().derivations;
  if (derivations.try_close() != Turnstile::Closing::done) return Readiness::waiting;
  const CUresult status = call();
  derivations.open();
  report_release(status, what);  // The user's handler may copy a graph.
  return Readiness::ready;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

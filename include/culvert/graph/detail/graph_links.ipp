#pragma once

#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/core/detail/turnstile.hpp>
#include <culvert/graph/detail/graph_links.hpp>
#include <culvert/lifetime/detail/sweep.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

struct GraphLinks {
  static constexpr char part[] = "GraphLinks";
  Turnstile derivations;
  std::atomic<unsigned> refused_ends{0};  ///< Since `make_way_for_graph_ends` last did so.
};

CULVERT_DETAIL_BODY CUresult derive_graph(FunctionRef<CUresult()> call) {
  Turnstile& derivations = process_part<GraphLinks>().derivations;
  derivations.enter();
  const ScopeExit leave{[&derivations] { derivations.leave(); }};
  return call();
}

CULVERT_DETAIL_BODY void make_way_for_graph_ends() noexcept {
  constexpr unsigned most = 16;
  auto& links = process_part<GraphLinks>();
  if (links.refused_ends < most || links.refused_ends.exchange(0) < most) return;
  links.derivations.hold_back();
  // An end is also refused while another thread makes one, so a single sweep may achieve nothing.
  const Deadline limit{Turnstile::patience};
  do {
    sweep(Sweep::unqueued);
  } while (links.refused_ends.exchange(0) != 0 && limit.pause());
  links.derivations.stop_holding_back();
}

CULVERT_DETAIL_BODY Readiness try_end_graph(FunctionRef<CUresult()> call,
                                            const char* what) noexcept {
  Turnstile& derivations = process_part<GraphLinks>().derivations;
  if (derivations.try_close() != Turnstile::Closing::done) {
    ++process_part<GraphLinks>().refused_ends;
    return Readiness::waiting;
  }
  const CUresult status = call();
  derivations.open();
  report_release(status, what);  // The user's handler may copy a graph.
  return Readiness::ready;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

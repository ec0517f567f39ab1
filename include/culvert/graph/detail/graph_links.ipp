#pragma once

#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/graph/detail/graph_links.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

struct GraphLinks {
  static constexpr Part part = Part::graph_links;
  static constexpr int ending = -1;
  std::atomic<int> users{0};  ///< The threads in `derive_graph`, or `ending`.
};

CULVERT_DETAIL_BODY CUresult derive_graph(FunctionRef<CUresult()> call) {
  std::atomic<int>& users = process().parts.get<GraphLinks>().users;
  const auto enter = [&users] {
    for (int others = users; others != GraphLinks::ending;) {
      if (users.compare_exchange_weak(others, others + 1)) return true;
    }
    return false;
  };
  for (const Deadline unending; !enter();) unending.pause();
  const ScopeExit leave{[&users] { --users; }};
  return call();
}

CULVERT_DETAIL_BODY Readiness try_end_graph(FunctionRef<void()> call) noexcept {
  std::atomic<int>& users = process().parts.get<GraphLinks>().users;
  if (int others = 0; !users.compare_exchange_strong(others, GraphLinks::ending))
    return Readiness::waiting;
  call();
  users = 0;
  return Readiness::ready;
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#pragma once

#include <culvert/work/graph_contents.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

CULVERT_DETAIL_BODY void GraphContents::keep(Block& block, Claim claim) {
  const std::scoped_lock lock{mutex_};
  holdings.hold(block, claim);
}

CULVERT_DETAIL_BODY void GraphContents::keep_found(const Footprint& footprint) {
  const std::scoped_lock lock{mutex_};
  holdings.hold_found(footprint);
}

CULVERT_DETAIL_BODY Result<void> GraphContents::use(Tracked& block, const Call& call) {
  CULVERT_DETAIL_TRY(call(block.seal_births()));
  const std::scoped_lock lock{mutex_};
  if (holdings.hold(block)) list_births(block, births);
  return {};
}

CULVERT_DETAIL_BODY void GraphContents::note_failure(const Error& error) {
  const std::scoped_lock lock{mutex_};
  holdings.note_failure(error);
}

CULVERT_DETAIL_BODY Result<void> GraphContents::outcome() {
  const std::scoped_lock lock{mutex_};
  return holdings.outcome();
}

CULVERT_DETAIL_BODY void list_births(const Tracked& block, List<Ref<Fence>>& births) {
  for (const Ref<Fence>& birth : block.births()) {
    if (!birth->is_known_done() && (births.empty() || births.back().get() != birth.get()))
      births.push_back(birth);
  }
}

CULVERT_DETAIL_BODY CUresult tie_to_graph(Block& block, CUgraph graph) noexcept {
  const auto on_destroy = [](void* held) {
    const CallbackScope callback;
    static_cast<Block*>(held)->drop();
    --lifetimes().user_objects;
  };
  CUuserObject object = nullptr;
  CUresult status =
      driver().UserObjectCreate(&object, &block, on_destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (status != CUDA_SUCCESS) return status;
  block.retain();
  ++lifetimes().user_objects;
  status = driver().GraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (status != CUDA_SUCCESS) driver().UserObjectRelease(object, 1);
  return status;
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

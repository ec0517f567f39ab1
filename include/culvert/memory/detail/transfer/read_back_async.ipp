#pragma once

#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back_async.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Result<Ref<Point>> read_back_later(const Target& target, const char* name,
                                                       const Use& source) {
  const Call call{name, target.location()};
  CULVERT_DETAIL_TRY((StreamAccess{Internals::sink(target), call}.open_outside_capture()));
  if (is_owner_error(source.owner)) return explain_owner_error(source.owner, call);
  CULVERT_DETAIL_ASSIGN(auto pinned, PinnedBuffer<std::byte>::uninitialized(target, source.bytes));
  static_cast<Allocation*>(Internals::block(pinned))->is_internal = true;
  CULVERT_DETAIL_TRY(
      copy_bytes(target, name, source, culvert::writes(pinned), 1, Pageable::refuse));
  CULVERT_DETAIL_ASSIGN(Ref<Point> point, mark_point(target, call));
  point->holder = Ref<Tracked>{Internals::block(pinned)};
  point->value = pinned.data();
  point->bytes = source.bytes;
  return point;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

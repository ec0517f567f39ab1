#pragma once

#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back_async.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// `copy_to(pinned)` enqueues the copy of `bytes` of `owner`.
inline Result<Ref<Point>> read_into_pinned(const CallTarget& target, const char* name,
                                           const Tracked* owner, std::size_t bytes,
                                           FunctionRef<Result<void>(const Use&)> copy_to) {
  const Call call{name, target.location()};
  CULVERT_DETAIL_TRY((StreamAccess{Internals::sink(target), call}.open_outside_capture()));
  if (is_owner_error(owner)) return explain_owner_error(owner, call);
  CULVERT_DETAIL_ASSIGN(auto pinned, PinnedBuffer<std::byte>::uninitialized(target, bytes));
  static_cast<Allocation*>(Internals::block(pinned))->is_internal = true;
  CULVERT_DETAIL_TRY(copy_to(culvert::writes(pinned)));
  CULVERT_DETAIL_ASSIGN(Ref<Point> point, mark_point(target, call));
  point->holder = Ref<Tracked>{Internals::block(pinned)};
  point->value = pinned.data();
  point->bytes = bytes;
  return point;
}

CULVERT_DETAIL_BODY Result<Ref<Point>> read_back_later(const CallTarget& target, const char* name,
                                                       const Use& source) {
  return read_into_pinned(target, name, source.owner, source.bytes, [&](const Use& pinned) {
    return copy_bytes(target, name, source, pinned, 1, Pageable::refuse);
  });
}

CULVERT_DETAIL_BODY Result<Ref<Point>> read_back_later(const CallTarget& target, const char* name,
                                                       const Box& source) {
  const std::size_t count = source.width * source.height * source.depth;
  return read_into_pinned(
      target, name, source.owner, count * source.element_size, [&](const Use& pinned) {
        return copy_box(target, name, source,
                        flat_box(pinned.data, *pinned.owner, source.element_size, count),
                        Pageable::refuse);
      });
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

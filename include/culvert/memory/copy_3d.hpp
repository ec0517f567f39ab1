#pragma once

#include <culvert/memory/detail/transfer/box.hpp>

#include <vector>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

/// Copies a box, leaving the gaps around it alone. One side is a `Buffer3D`, a `Span3D`, an `Array`
/// or a region of one. The other is any of those of the same shape, a `Buffer2D` or a `Span2D` as
/// one slice, or a contiguous range of as many elements. Order, blocking and lifetimes are as for
/// the flat `copy`.
template <detail::FitsBox Source, detail::FitsBox Destination>
  requires detail::Solid<Source> || detail::Solid<Destination>
Result<void> copy(const Target& target, Source&& source, Destination&& destination,
                  Pageable pageable = Pageable::refuse) {
  using T = detail::BoxElement<Destination>;
  static_assert(
      !std::is_const_v<T>,
      "culvert: the destination of copy is const (the order is source, then destination)");
  static_assert(std::is_same_v<const detail::BoxElement<Source>, const T>,
                "culvert: the source and the destination of copy have different element types");
  static_assert(detail::Element<T>, "culvert: these elements cannot be copied byte by byte");
  return detail::copy_box(target, "copy", detail::box_of(source), detail::box_of(destination),
                          pageable);
}

/// Sets every element of a `Buffer3D`, a `Span3D`, an `Array` or a region of one to `value`. Order
/// and blocking are as for the flat `fill`. An array is filled from a buffer of at most 16 MiB.
template <detail::Solid Destination>
Result<void> fill(const Target& target, Destination&& destination,
                  const std::remove_const_t<detail::BoxElement<Destination>>& value) {
  using T = detail::BoxElement<Destination>;
  static_assert(!std::is_const_v<T>, "culvert: the destination of fill is const");
  static_assert(detail::Element<T>, "culvert: these elements cannot be set byte by byte");
  return detail::fill_box(target, "fill", detail::box_of(destination),
                          std::as_bytes(std::span{&value, 1}));
}

/// The elements of a box, without their gaps, after the work on `target`. Blocks.
/// Refused during a capture, which stays valid.
template <detail::Solid Source>
Result<std::vector<typename detail::ValueOf<Source>::type>> to_vector(const Target& target,
                                                                      const Source& source) {
  const detail::Box box = detail::box_of(source);
  const detail::Call call{"to_vector", target.location()};
  std::vector<typename detail::ValueOf<Source>::type> values;
  CULVERT_DETAIL_TRY(detail::copy_out_and_wait(target, call, [&] {
    values.resize(box.width * box.height * box.depth);
    return detail::copy_box(target, call.operation, box, detail::box_of(values), Pageable::refuse);
  }));
  return values;
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE

#pragma once

#include <culvert/memory/read_back.hpp>
#include <culvert/memory/span_2d.hpp>

#include <cstdint>
#include <vector>

namespace culvert {

namespace detail {

/// Whether a byte is both read and written. Two regions of one image may interleave and not do so.
inline bool rows_overlap(const CopyWork& work) noexcept {
  const CUdeviceptr from = address_of(work.source);
  const CUdeviceptr to = address_of(work.destination);
  if (from + work.rows * work.source_pitch <= to ||
      to + work.rows * work.destination_pitch <= from) {
    return false;
  }
  for (std::size_t i = 0, j = 0; i < work.rows && j < work.rows;) {
    const CUdeviceptr read = from + i * work.source_pitch;
    const CUdeviceptr written = to + j * work.destination_pitch;
    if (read < written + work.width && written < read + work.width) return true;
    ++(read < written ? i : j);
  }
  return false;
}

/// Checks a copy of rows, and makes it a flat one if they have no gaps.
inline Result<CopyWork> plan_rows(CopyWork work, const Call& call) {
  if (work.width == 0 || work.rows == 0) return work;
  if (work.rows == 1) work.source_pitch = work.destination_pitch = work.width;
  const bool dense = work.source_pitch == work.width && work.destination_pitch == work.width;
  CULVERT_TRY(check_pitch(work.source_pitch, work.width, work.rows, call));
  CULVERT_TRY(check_pitch(work.destination_pitch, work.width, work.rows, call));
  if (rows_overlap(work)) {
    return call.invalid(
        {"the source at ", work.source, " and the destination at ", work.destination, " overlap"});
  }
  return dense ? CopyWork{work.source, work.destination, work.width * work.rows} : work;
}

/// `side` as rows: its own, or else those of `other`.
template <class Side, class Other>
auto rows_of(Side& side, const Other& other, const Call& call) {
  if constexpr (Pitched<std::remove_const_t<Side>>) {
    using Rows = decltype(span_2d_of(side));
    if (Internals::block(side) == moved_from_owner())
      return Result<Rows>{call.moved_from("buffer")};
    return Result<Rows>{span_2d_of(side)};
  } else {
    using Rows = Span2D<ElementOf<Side>>;
    if (Internals::block(other) == moved_from_owner())
      return Result<Rows>{call.moved_from("buffer")};
    return dense_rows(span_of(side), other.width(), other.height(), call);
  }
}

template <class Source, class Destination>
Result<void> copy_rows(const Target& target, const char* name, Source& source,
                       Destination& destination, Pageable pageable) {
  using T = std::remove_pointer_t<decltype(std::data(destination))>;
  static_assert(
      !std::is_const_v<T>,
      "culvert: the destination of copy is const (the order is source, then destination)");
  static_assert(std::is_same_v<const std::remove_pointer_t<decltype(std::data(source))>, const T>,
                "culvert: the source and the destination of copy have different element types");
  static_assert(Element<T>, "culvert: these elements cannot be copied byte by byte");
  return submit_to(target, name, [&](Operation& operation) -> Result<void> {
    const Call& call = operation.call;
    CULVERT_ASSIGN(const auto from, rows_of(source, destination, call));
    CULVERT_ASSIGN(const auto to, rows_of(destination, source, call));
    if (from.width() != to.width() || from.height() != to.height()) {
      return call.invalid({"the source has ", from.width(), " x ", from.height(),
                           " elements and the destination has ", to.width(), " x ", to.height()});
    }
    CULVERT_ASSIGN(const std::size_t width, byte_size(to.width(), sizeof(T), call));
    CULVERT_ASSIGN(
        const CopyWork work,
        plan_rows({from.data(), to.data(), width, to.height(), from.pitch(), to.pitch()}, call));
    return submit_copy(operation, work, {reads(from), writes(to)}, pageable);
  });
}

template <class T>
concept PitchedReference = Pitched<std::remove_cvref_t<T>>;

}  // namespace detail

/// Copies rows, leaving the gaps between them alone. One side is a `Buffer2D` or a `Span2D`; the
/// other is one of the same width and height, or any contiguous range of as many elements.
/// Order, blocking and lifetimes are as for the flat `copy`.
template <class Source, class Destination>
  requires(detail::PitchedReference<Source> &&
           (detail::PitchedReference<Destination> || detail::Contiguous<Destination>)) ||
          (detail::Contiguous<Source> && detail::PitchedReference<Destination>)
Result<void> copy(const Target& target, Source&& source, Destination&& destination,
                  Pageable pageable = Pageable::refuse) {
  return detail::copy_rows(target, "copy", source, destination, pageable);
}

/// The rows of a `Buffer2D` or a `Span2D`, without their gaps, after the work on `target`. Blocks.
/// Refused during a capture, which stays valid.
template <detail::Pitched Source>
Result<std::vector<typename Source::value_type>> to_vector(const Target& target,
                                                           const Source& source) {
  const detail::Call call{"to_vector", target.location()};
  std::vector<typename Source::value_type> values;
  CULVERT_TRY(detail::copy_out_and_wait(target, call, [&] {
    values.resize(source.width() * source.height());
    return detail::copy_rows(target, call.operation, source, values, Pageable::refuse);
  }));
  return values;
}

}  // namespace culvert

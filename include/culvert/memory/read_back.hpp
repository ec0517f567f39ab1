#pragma once

#include <culvert/memory/copy.hpp>

#include <vector>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

namespace detail {

/// Runs `copy_out()`, which enqueues a copy to the host, and waits. Being refused does not fail a
/// capture or a round.
template <class CopyOut>
Result<void> copy_out_and_wait(const Target& target, const Call& call, CopyOut&& copy_out) {
  StreamAccess access{Internals::sink(target), call};
  CULVERT_DETAIL_TRY(access.open_outside_capture());
  CULVERT_DETAIL_TRY(copy_out());
  return detail::synchronize(access);
}

Result<void> read_back(const Target& target, const char* name, const Use& source, void* host);

}  // namespace detail

/// The contents of a buffer or a span, after the work on `target`. Blocks.
/// Refused on a `Recorder`, and during a capture, which stays valid.
template <detail::FlatMemory Source>
Result<std::vector<typename detail::ValueOf<Source>::type>> to_vector(const Target& target,
                                                                      const Source& source) {
  using T = typename detail::ValueOf<Source>::type;
  static_assert(!std::is_same_v<T, bool>,
                "culvert: std::vector<bool> is not contiguous; copy into a HostBuffer<bool>");
  std::vector<T> values(detail::unwrap(source).size());
  CULVERT_DETAIL_TRY(
      detail::read_back(target, "to_vector", detail::use_of(source, Access::read), values.data()));
  return values;
}

/// One element of a buffer or a span, after the work on `target`. Blocks.
/// Refused on a `Recorder`, and during a capture, which stays valid.
template <detail::FlatMemory Source>
Result<typename detail::ValueOf<Source>::type> read_element(const Target& target,
                                                            const Source& source, Count index = 0) {
  const auto element = detail::span_of(source).subspan(index, 1, target.location());
  if (!element)
    return Error{element.error().code(), "read_element", element.error().cause(),
                 target.location()};
  typename detail::ValueOf<Source>::type value{};
  CULVERT_DETAIL_TRY(detail::read_back(target, "read_element", culvert::reads(*element), &value));
  return value;
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/transfer/read_back.ipp>
#endif

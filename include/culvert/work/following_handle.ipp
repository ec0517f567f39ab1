#pragma once

#include <culvert/work/following_handle.hpp>

#include <cstring>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline bool has_word(const PointerCandidates& values, std::uint64_t wanted) noexcept {
  for (std::size_t i = 0; i < values.count; ++i) {
    const Search& search = values.searches[i];
    for (std::size_t at = 0; at + sizeof wanted <= search.bytes; at += search.step) {
      if (std::memcmp(static_cast<const char*>(values.values[i]) + at, &wanted, sizeof wanted) == 0)
        return true;
    }
  }
  return false;
}

CULVERT_DETAIL_BODY bool BoundHandles::find(const PointerCandidates& values, CUstream stream,
                                            const Context& context) {
  auto& all = process_part<FollowingHandles>();
  if (all.newest == nullptr) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream != CU_STREAM_LEGACY) driver().StreamIsCapturing(stream, &status);
  const bool is_captured = status != CU_STREAM_CAPTURE_STATUS_NONE;

  using Shares = FollowingHandle::Shares;
  const std::scoped_lock lock{all.mutex};
  for (FollowingHandle* handle = all.newest; handle != nullptr; handle = handle->older) {
    const bool is_at_home = handle->home == stream && handle->owner.context == &context;
    const bool is_free = handle->user == nullptr;
    if (is_at_home && is_free && !is_captured && handle->shares != Shares::state) continue;
    // Work may reach its own stream's handle by a reference or a global.
    const bool is_implied = is_at_home && is_free && handle->shares == Shares::workspace;
    if ((is_implied || has_word(values, handle->value)) && handle->owner.try_retain())
      handles_.push_back(handle);
  }
  return !handles_.empty();
}

CULVERT_DETAIL_BODY Result<void> BoundHandles::enter(Operation& operation) {
  for (; entered_ != handles_.size(); ++entered_)
    CULVERT_DETAIL_TRY(handles_[entered_]->enter(operation));
  return {};
}

CULVERT_DETAIL_BODY void BoundHandles::end() noexcept {
  while (entered_ != 0) handles_[--entered_]->leave();
  for (; !handles_.empty(); handles_.pop_back()) handles_.back()->owner.drop();
}

CULVERT_DETAIL_BODY Result<void> run_with_handles(const Operation& operation,
                                                  const PointerCandidates& values, RawBody body) {
  BoundHandles handles;
  if (!handles.find(values, operation.stream, *operation.context)) return body(operation.stream);
  // A round knows nothing of the stream's captures, so the stream gets an operation of its own.
  return operate(operation.sink.only_stream(), operation.call, [&](Operation& on_stream) {
    const Result<void> entered = handles.enter(on_stream);
    return entered ? body(operation.stream) : entered;
  });
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

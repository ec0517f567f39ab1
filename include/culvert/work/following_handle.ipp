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

/// For the stream of a conditional body, the one that its outermost node is on. Else `stream`.
inline CUstream outermost_stream(CUstream stream) {
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  if (driver().StreamGetCaptureInfo(stream, &status, &id, nullptr, nullptr, nullptr, nullptr) !=
      CUDA_SUCCESS)
    return stream;
  for (Ref<CaptureState> body = CaptureState::find(id); body && body->outer_stream != nullptr;
       body = Ref<CaptureState>{body->parent})
    stream = body->outer_stream;
  return stream;
}

CULVERT_DETAIL_BODY bool BoundHandles::find(const PointerCandidates& values, CUstream stream,
                                            const Context& context) {
  auto& all = process_part<FollowingHandles>();
  if (all.newest == nullptr) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream != CU_STREAM_LEGACY) driver().StreamIsCapturing(stream, &status);
  const bool is_captured = status != CU_STREAM_CAPTURE_STATUS_NONE;

  CUstream origin = is_captured ? outermost_stream(stream) : stream;

  using Shares = FollowingHandle::Shares;
  const std::scoped_lock lock{all.mutex};
  for (FollowingHandle* handle = all.newest; handle != nullptr; handle = handle->older) {
    const bool is_free = handle->user == nullptr && handle->owner.context == &context;
    const bool is_at_home = is_free && handle->home == stream;
    const bool is_stateless = handle->shares != Shares::state;
    const bool is_given = has_word(values, handle->value);
    bool is_wanted = is_given;
    if (is_at_home && is_stateless) {
      is_wanted = is_captured ? is_given || handle->shares == Shares::workspace
                              : is_given && handle->has_strayed();
    } else if (is_free && is_stateless && !is_given) {
      // Other threads may use the workers while this handle's thread calls it on the main stream.
      is_wanted = handle->home == origin ||
                  (handle->maker == &this_thread() && handle->has_worker(handle->owner, origin));
    }
    if (is_wanted && handle->owner.try_retain()) handles_.push_back(handle);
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

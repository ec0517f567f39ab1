#pragma once

#include <culvert/lifetime/detail/barrier.hpp>
#include <culvert/resources/resources.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Runs `body`, a library's set-up that may synchronize the device and so would ruin any capture.
/// Waits for other threads' captures to end, but not for long: they may be waiting for this thread.
inline Result<void> between_captures(Context& context, bool capturing, const char* what,
                                     const Call& call, FunctionRef<Result<void>()> body) {
  constexpr std::chrono::seconds patience{2};
  const bool may_wait = !capturing && this_thread().newest_capture == nullptr;
  // The library would wait for running kernels under the ban, and so hold up every capture.
  for (const Position& end : may_wait ? known_work() : Positions{}) {
    if (&end.fence->context() == &context.base()) end.await();
  }
  for (const Deadline deadline{patience}; !capturing;) {
    if (const CaptureBan ban{context, patience}; ban) {
      const RelaxedScope relaxed;
      return body();
    }
    if (!may_wait || !deadline.pause()) break;
  }
  return call.fail(
      cudaErrorStreamCaptureUnsupported,
      {what, " would invalidate a capture that is open on this device: do it beforehand"});
}

/// The same, for a library that works on the stream of `resources`.
inline Result<void> between_captures(const Resources& resources, const char* what, const Call& call,
                                     FunctionRef<Result<void>()> body) {
  CULVERT_DETAIL_ASSIGN(const bool capturing, resources.stream().is_capturing(call.where));
  return between_captures(*Internals::block(resources)->context, capturing, what, call, body);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// Notices raw work that a body gives straight to the stream, where it overtakes what was noted.

#include <culvert/work/operation.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// A stream that was idle, and is busy although Culvert gave it nothing, has had raw work. Asking
/// changes nothing for the body, as a capture would, but tells nothing while the stream is busy.
class RawWorkProbe {
 public:
  /// `access` is open, and not capturing.
  void begin_round(const StreamAccess& access) noexcept {
    if (idle_rounds_ == rounds_to_watch || rounds_ == most_rounds) return;
    ++rounds_;
    // The legacy stream is busy whenever a blocking stream is.
    if (access.stream == CU_STREAM_LEGACY || !access.lane->is_foreign()) return;
    lane_ = LaneUser{Ref<Lane>{access.lane}};
    stream_ = access.stream;
    if (ask() == CUDA_SUCCESS) {
      ++idle_rounds_;
    } else if (rounds_ > rounds_to_watch) {
      lane_ = {};
    }
  }
  void end_round() noexcept {
    if (is_on()) lane_ = {};
    forget();
  }

  [[nodiscard]] bool is_on() const noexcept { return lane_.get() != nullptr; }
  /// Call it when no note is left to overtake, or Culvert may have given the stream work.
  void forget() noexcept { was_idle_ = false; }

  /// Whether raw work came since the last call. Only while it `is_on`.
  CULVERT_DETAIL_COLD bool has_seen_work() noexcept {
    const Lane& lane = *lane_.get();
    const Tick before = std::exchange(issued_, lane.clock->issued);
    const CUresult status = ask();
    if (!std::exchange(was_idle_, status == CUDA_SUCCESS) || status != CUDA_ERROR_NOT_READY)
      return false;
    // Another thread's call counts its work only after the driver has it.
    for (const Deadline deadline{std::chrono::milliseconds{5}}; lane.clock->issued == before;) {
      if (!deadline.pause()) return true;
    }
    return false;
  }

 private:
  static constexpr int rounds_to_watch = 4;  ///< Few, since rounds may be timed.
  static constexpr int most_rounds = 256;    ///< In which it looks for an idle stream.

  CUresult ask() noexcept {
    return run_in(lane_.get()->stream_context, [this] {
      CUstreamCaptureStatus capture{};
      const bool may_ask = driver().StreamIsCapturing(stream_, &capture) == CUDA_SUCCESS &&
                           capture == CU_STREAM_CAPTURE_STATUS_NONE;
      return may_ask ? driver().StreamQuery(stream_) : CUDA_ERROR_ILLEGAL_STATE;
    });
  }

  int rounds_ = 0;
  int idle_rounds_ = 0;  ///< Those that began with the stream idle.
  LaneUser lane_;
  CUstream stream_ = nullptr;
  Tick issued_ = 0;
  bool was_idle_ = false;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

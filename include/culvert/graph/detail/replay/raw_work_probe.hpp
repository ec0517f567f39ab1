#pragma once

// Notices raw calls straight in a body, where they overtake what was noted.

#include <culvert/core/detail/platform.hpp>
#include <culvert/core/detail/raw_call_listener.hpp>
#include <culvert/work/operation.hpp>

#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Listens for calls of the runtime whenever notes are held back, in every round.
///
/// Calls of the driver API, as cuFFT makes them, are not heard. For those it asks the stream in the
/// early rounds: one that was idle, and is busy although Culvert gave it nothing, has had raw work.
class RawWorkProbe {
 public:
  explicit RawWorkProbe(bool is_wanted) noexcept : is_wanted_(is_wanted) {}

  /// `access` is open.
  void begin_round(const StreamAccess& access) noexcept {
    if (!is_wanted_) return;
    listener_ = &RawCallListener::own();
    listener_->open(access.context->has_peers);
    if (access.is_capturing() || idle_rounds_ == rounds_to_watch || rounds_ == most_rounds) return;
    ++rounds_;
    // The legacy stream is busy whenever a blocking stream is.
    if (access.stream == CU_STREAM_LEGACY || !access.lane->is_foreign()) return;
    lane_ = LaneUser{Ref<Lane>{access.lane}};
    stream_ = access.stream;
    const bool is_early = rounds_ <= rounds_to_watch;
    if (becomes_idle(is_early ? patience : std::chrono::milliseconds{0})) {
      ++idle_rounds_;
    } else if (!is_early) {
      lane_ = {};
    }
  }

  void end_round() noexcept {
    static_cast<void>(release_notes());
    if (listener_ != nullptr) std::exchange(listener_, nullptr)->close();
    lane_ = {};
  }

  /// Call it while notes are held back, and at least after each. True if they have been overtaken.
  [[nodiscard]] CULVERT_DETAIL_HOT bool hold_notes() noexcept {
    if (!holds_notes_) {
      holds_notes_ = true;
      if (listener_ != nullptr) listener_->begin();
    }
    return lane_.get() != nullptr && has_turned_busy();
  }

  /// Call it before the notes are enqueued. True if they have been overtaken.
  [[nodiscard]] bool release_notes() noexcept {
    if (!std::exchange(holds_notes_, false)) return false;
    const bool has_heard = listener_ != nullptr && listener_->end();
    const bool has_seen = lane_.get() != nullptr && has_turned_busy();
    expect_work();
    return has_heard || has_seen;
  }

  /// Call it before Culvert may give the stream work that leaves the notes where they are.
  void expect_work() noexcept { was_idle_ = false; }

  /// Call it after such work, if it takes no time, as an allocation does.
  void settle() noexcept {
    expect_work();
    if (lane_.get() != nullptr) static_cast<void>(becomes_idle(std::chrono::milliseconds{1}));
  }

 private:
  static constexpr int rounds_to_watch = 4;  ///< Few, since rounds may be timed.
  static constexpr int most_rounds = 256;    ///< In which it looks for an idle stream.
  static constexpr std::chrono::milliseconds patience{5};

  /// Since the last call.
  CULVERT_DETAIL_COLD bool has_turned_busy() noexcept {
    const Lane& lane = *lane_.get();
    const Tick before = std::exchange(issued_, lane.clock->issued);
    const CUresult status = ask();
    if (!std::exchange(was_idle_, status == CUDA_SUCCESS) || status != CUDA_ERROR_NOT_READY)
      return false;
    // Another thread's call counts its work only after the driver has it.
    for (const Deadline deadline{patience}; lane.clock->issued == before;) {
      if (!deadline.pause()) return true;
    }
    return false;
  }

  CUresult ask() noexcept {
    // A green context is for one thread at a time, but a default stream depends on the context.
    const Context& context = lane_.get()->stream_context;
    return run_in(is_default_stream(stream_) ? context : context.base(), [this] {
      CUstreamCaptureStatus capture{};
      const bool may_ask = driver().StreamIsCapturing(stream_, &capture) == CUDA_SUCCESS &&
                           capture == CU_STREAM_CAPTURE_STATUS_NONE;
      return may_ask ? driver().StreamQuery(stream_) : CUDA_ERROR_ILLEGAL_STATE;
    });
  }

  bool becomes_idle(std::chrono::milliseconds limit) noexcept {
    CUresult status = ask();
    for (const Deadline deadline{limit}; status == CUDA_ERROR_NOT_READY && deadline.pause();)
      status = ask();
    return status == CUDA_SUCCESS;
  }

  const bool is_wanted_;
  RawCallListener* listener_ = nullptr;  ///< During a round.
  bool holds_notes_ = false;

  int rounds_ = 0;
  int idle_rounds_ = 0;  ///< Those that began with the stream idle.
  LaneUser lane_;        ///< Null unless this round asks the stream.
  CUstream stream_ = nullptr;
  Tick issued_ = 0;
  bool was_idle_ = false;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

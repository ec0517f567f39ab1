#pragma once

#include <culvert/core/detail/reclaim.hpp>
#include <culvert/core/device.hpp>
#include <culvert/stream/detail/host_wait.hpp>
#include <culvert/stream/detail/operation.hpp>

#include <atomic>

namespace culvert {

/// For `Event::create`.
struct EventOptions {
  DeviceChoice device{};       ///< The device whose streams can record it.
  bool timing = false;         ///< Needed for `elapsed_since`. Makes recording slower.
  bool blocking_sync = false;  ///< `synchronize` sleeps instead of spinning.
  bool interprocess = false;   ///< Can be shared with another process. Excludes `timing`.
};

/// How an event is recorded or waited for during a capture. Outside one both mean the same.
enum class InCapture : unsigned char {
  dependency,  ///< It only orders work inside the graph.
  external,    ///< It becomes a node, which records or waits for the real event at each launch.
};

/// What `elapsed_since` gives.
using Milliseconds = std::chrono::duration<float, std::milli>;

namespace detail {

struct EventBlock final : Block {
  // The values of `recorded_in` that are not a capture's id.
  static constexpr cuuint64_t never = 0;
  static constexpr cuuint64_t outside = ~cuuint64_t{0};
  static constexpr cuuint64_t unknown = outside - 1;

  EventBlock(Context* home, CUevent handle, bool adopted) noexcept
      : Block(home), event(handle), recorded_in(adopted ? unknown : never), exposed(adopted) {}
  ~EventBlock() override {
    if (event != nullptr) report_release(driver().EventDestroy(event), "destroying an event");
  }

  static constexpr bool is_capture(cuuint64_t place) noexcept {
    return place != never && place < unknown;
  }

  CUevent event;
  std::atomic<cuuint64_t> recorded_in;
  std::atomic<bool> exposed;  ///< Raw calls may record it.
};

}  // namespace detail

/// Refers to any event. Made from an `Event`, it keeps that alive; made from a raw handle, it only
/// borrows. All of its calls are safe from several threads at once.
class EventRef {
 public:
  /// Borrows. Culvert cannot tell whether a raw event was recorded in a capture.
  template <std::same_as<cudaEvent_t> E>
  EventRef(E event) noexcept : raw_(event) {}

  /// The handle. Ask for it at each raw use: that tells Culvert to forget where it was recorded.
  [[nodiscard]] cudaEvent_t native() const noexcept {
    if (block_) {
      block_->exposed = true;
      block_->recorded_in = detail::EventBlock::unknown;
    }
    return handle();
  }

  /// Marks the work enqueued on `target` so far. Use `InCapture::external` to time work in a graph.
  Result<void> record(const Target& target, InCapture mode = InCapture::dependency) const {
    const detail::Sink& sink = detail::Internals::sink(target);
    const auto send = [&] { return detail::driver().EventRecord(handle(), sink.stream); };
    if (handle() != nullptr && detail::Operation::try_untracked(sink, send)) {
      if (block_) block_->recorded_in.store(detail::EventBlock::outside, std::memory_order_relaxed);
      return {};
    }
    return detail::enqueue_on(target, "Event::record", [&](detail::Operation& operation) {
      return record_in(operation, mode);
    });
  }

  /// Records, then blocks until the work is done. Refused during a capture, which stays valid.
  Result<void> record_and_wait(const Target& target) const {
    const detail::Call call{"Event::record_and_wait", target.location()};
    CULVERT_TRY(detail::StreamAccess{detail::Internals::sink(target), call}.open_outside_capture());
    CULVERT_TRY(record(target));
    return synchronize(target.location());
  }

  /// Blocks until the recorded work is done. Returns at once if nothing was recorded.
  /// Refused if it was recorded in a capture, which stays valid.
  Result<void> synchronize(Location where = Location::current()) const {
    const detail::Call call{"Event::synchronize", where};
    CULVERT_TRY(check_observable(call));
    return detail::block_on([&] { return detail::driver().EventSynchronize(handle()); }, call);
  }

  /// The same, but gives `cudaErrorTimeout` once `timeout` has passed.
  Result<void> synchronize(Timeout timeout, Location where = Location::current()) const {
    const detail::Call call{"Event::synchronize", where};
    CULVERT_TRY(check_observable(call));
    return detail::poll_for([&] { return detail::driver().EventQuery(handle()); }, timeout, call);
  }

  /// Whether the recorded work is done. Never blocks. Refused like `synchronize`.
  Result<bool> is_complete(Location where = Location::current()) const {
    const detail::Call call{"Event::is_complete", where};
    CULVERT_TRY(check_observable(call));
    const detail::RelaxedScope relaxed;
    return detail::to_completion(detail::driver().EventQuery(handle()), call);
  }

  /// The GPU's time from `start` to this event. Both need `timing`, and must be complete.
  Result<Milliseconds> elapsed_since(const EventRef& start,
                                     Location where = Location::current()) const {
    const detail::Call call{"Event::elapsed_since", where};
    CULVERT_TRY(start.check_observable(call));
    CULVERT_TRY(check_observable(call));
    const detail::Context* context = block_ ? block_->context : nullptr;
    if (context == nullptr) {
      CULVERT_ASSIGN(context, detail::current_context(call));
    }
    float elapsed = 0;
    const CUresult status = run_in(*context, [&] {
      return detail::driver().EventElapsedTime(&elapsed, start.handle(), handle());
    });
    if (status == CUDA_ERROR_NOT_READY) {
      return call.fail(cudaErrorNotReady, {"an event is not complete yet: synchronize first"});
    }
    if (status == CUDA_ERROR_INVALID_HANDLE) {
      return call.fail(cudaErrorInvalidResourceHandle,
                       {"both events must be created with {.timing = true} on one device, and "
                        "must have been recorded"});
    }
    CULVERT_TRY(call(status));
    return Milliseconds{elapsed};
  }

  /// The device whose streams can record it. An error for an adopted or borrowed event, whose
  /// device CUDA does not tell.
  Result<Device> device(Location where = Location::current()) const {
    const detail::Call call{"Event::device", where};
    if (handle() == nullptr) return call.moved_from("event");
    if (block_ && block_->context != nullptr) return Device{block_->context->device};
    return call.fail(cudaErrorNotSupported, {"CUDA does not tell the device of a raw event"});
  }

  /// Whether both are the same event.
  friend bool operator==(const EventRef& a, const EventRef& b) noexcept {
    return a.handle() == b.handle();
  }

 protected:
  /// @cond
  explicit EventRef(detail::Ref<detail::EventBlock> block) noexcept : block_(std::move(block)) {}
  detail::Ref<detail::EventBlock> block_;
  /// @endcond

 private:
  friend struct detail::Internals;
  friend class StreamRef;
  friend std::string culvert_describe(const EventRef& event) {
    if (event.handle() == nullptr) return "Event(empty)";
    return detail::text({"Event(", static_cast<const void*>(event.handle()), ")"});
  }

  [[nodiscard]] detail::EventBlock* block() const noexcept { return block_.get(); }
  [[nodiscard]] CUevent handle() const noexcept { return block_ ? block_->event : raw_; }
  [[nodiscard]] cuuint64_t recorded_in() const noexcept {
    return block_ ? block_->recorded_in.load(std::memory_order_relaxed)
                  : detail::EventBlock::unknown;
  }

  Result<void> check_observable(const detail::Call& call) const {
    if (handle() == nullptr) return call.moved_from("event");
    CULVERT_TRY(detail::load_driver(call));
    if (detail::in_callback()) return call.fail(cudaErrorNotPermitted);
    if (!detail::EventBlock::is_capture(recorded_in())) return {};
    return call.fail(cudaErrorCapturedEvent,
                     {"the event was last recorded in a capture, where it only orders the graph's "
                      "work; record it with InCapture::external to observe it"});
  }

  Result<void> record_in(detail::Operation& operation, InCapture mode) const {
    const detail::Call& call = operation.call;
    if (handle() == nullptr) return call.moved_from("event");
    if (block_ && block_->context != nullptr &&
        block_->context->device != operation.context->device) {
      return call.fail(cudaErrorInvalidResourceHandle,
                       {"the event belongs to device ", block_->context->device,
                        " and the stream to device ", operation.context->device});
    }
    cuuint64_t place = detail::EventBlock::outside;
    if (!operation.capture) {
      CULVERT_TRY(call(detail::driver().EventRecord(handle(), operation.stream)));
    } else {
      const bool external = mode == InCapture::external;
      if (block_) operation.capture->keep(*block_);
      CULVERT_TRY(call(detail::driver().EventRecordWithFlags(
          handle(), operation.stream,
          external ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT)));
      place = external ? detail::EventBlock::unknown : operation.capture->id;
    }
    if (block_) block_->recorded_in.store(place, std::memory_order_relaxed);
    return {};
  }

  CUevent raw_ = nullptr;
};

/// Owns an event. Move-only; it converts to `EventRef`, and has all of its calls.
class Event : public EventRef {
 public:
  /// Empty, like a moved-from event: every call on it gives an error.
  Event() noexcept : EventRef(detail::Ref<detail::EventBlock>{}) {}
  /// Leaves `other` empty.
  Event(Event&& other) noexcept = default;
  /// Leaves `other` empty.
  Event& operator=(Event&& other) noexcept = default;
  ~Event() = default;

  /// Timing is off unless asked for.
  static Result<Event> create(EventOptions options = {}, Location where = Location::current()) {
    const detail::Call call{"Event::create", where};
    if (options.timing && options.interprocess) {
      return call.invalid({"an interprocess event cannot have timing"});
    }
    const unsigned flags = (options.timing ? 0U : unsigned{CU_EVENT_DISABLE_TIMING}) |
                           (options.blocking_sync ? unsigned{CU_EVENT_BLOCKING_SYNC} : 0U) |
                           (options.interprocess ? unsigned{CU_EVENT_INTERPROCESS} : 0U);
    CULVERT_ASSIGN(detail::Context* const context, detail::chosen_context(options.device, call));
    CUevent event = nullptr;
    CULVERT_TRY(call(run_in(*context, [&] {
      return detail::with_reclaim([&] { return detail::driver().EventCreate(&event, flags); });
    })));
    return Event{detail::make_block<detail::EventBlock>(context, event, false)};
  }

  /// Takes `event` over. After an error it is still the caller's.
  static Result<Event> adopt(cudaEvent_t event, Location where = Location::current()) {
    const detail::Call call{"Event::adopt", where};
    if (event == nullptr) return call.invalid({"the handle is null"});
    CULVERT_TRY(detail::load_driver(call));
    return Event{detail::make_block<detail::EventBlock>(nullptr, event, true)};
  }

  /// A second owner of the same event.
  [[nodiscard]] Event share() const noexcept { return Event{block_}; }

  /// Gives the handle up, for the caller to destroy. An error while anything else refers to it.
  Result<cudaEvent_t> release(Location where = Location::current()) {
    CULVERT_TRY(detail::check_sole_owner(block_.get(), "event", {"Event::release", where}));
    const auto block = std::move(block_);
    return std::exchange(block->event, nullptr);
  }

 private:
  friend struct detail::Internals;
  explicit Event(detail::Ref<detail::EventBlock> block) noexcept : EventRef(std::move(block)) {}
};

/// @cond
inline std::string culvert_describe(InCapture mode) {
  return mode == InCapture::external ? "external" : "dependency";
}
inline std::string culvert_describe(const EventOptions& options) {
  return detail::text({"EventOptions(", options.timing ? "timing" : "no timing",
                       options.blocking_sync ? ", blocking sync" : "",
                       options.interprocess ? ", interprocess" : "", ", on ",
                       to_string(options.device), ")"});
}
/// @endcond

}  // namespace culvert

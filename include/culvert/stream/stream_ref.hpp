#pragma once

#include <culvert/stream/event.hpp>

namespace culvert {

/// Refers to any stream. Made from a `Stream`, it keeps that alive and is as fast. Made from a raw
/// handle it only borrows, and Culvert touches the stream only during the calls it is given to.
/// All of its calls are safe from several threads at once.
class StreamRef {
 public:
  /// Borrows a stream of any context. A null one means what it means in the calling file.
  template <std::same_as<cudaStream_t> S, bool PerThread = CULVERT_DETAIL_PER_THREAD_STREAM>
  StreamRef(S stream) noexcept : raw_(detail::name_default_stream<PerThread>(stream)) {}

  /// Borrows from another library's reference, such as `cuda::stream_ref`.
  template <detail::ForeignStream S, bool PerThread = CULVERT_DETAIL_PER_THREAD_STREAM>
  StreamRef(const S& stream) noexcept
      : raw_(detail::name_default_stream<PerThread>(stream.get())) {}

  /// The legacy default stream of whichever device is current at each use.
  static StreamRef legacy() noexcept { return cudaStreamLegacy; }
  /// The default stream of whichever thread uses it, on that thread's current device.
  static StreamRef per_thread() noexcept { return cudaStreamPerThread; }

  /// The handle, for raw calls. A raw capture of it is noticed from then on.
  [[nodiscard]] cudaStream_t native() const noexcept {
    if (lane_.get() != nullptr) lane_.get()->watch();
    return sink().stream;
  }

  /// Safe in a capture.
  Result<Device> device(Location where = Location::current()) const {
    if (lane_.get() != nullptr) return Device{lane_.get()->stream_context.device};
    detail::StreamAccess access{sink(), {"Stream::device", where}};
    CULVERT_TRY(access.open());
    if (access.context == nullptr) return access.call.fail(cudaErrorStreamCaptureInvalidated);
    return Device{access.context->device};
  }

  /// `cudaStreamNonBlocking` or `cudaStreamDefault`. Refused for a borrowed stream in a capture.
  Result<unsigned> flags(Location where = Location::current()) const {
    if (lane_.get() != nullptr) return lane_.get()->flags;
    detail::StreamAccess access{sink(), {"Stream::flags", where}};
    CULVERT_TRY(access.open());
    if (access.is_capturing()) {
      return access.call.refused_in_capture("asking a borrowed stream would invalidate it");
    }
    unsigned value = 0;
    CULVERT_TRY(access.call(detail::driver().StreamGetFlags(access.stream, &value)));
    return value;
  }

  /// Lower numbers run first. Safe in a capture.
  Result<int> priority(Location where = Location::current()) const {
    if (lane_.get() != nullptr) return lane_.get()->priority;
    detail::StreamAccess access{sink(), {"Stream::priority", where}};
    int value = 0;
    CULVERT_TRY(access.open());
    CULVERT_TRY(access.call(detail::driver().StreamGetPriority(access.stream, &value)));
    return value;
  }

  /// Whether it is in a capture, whoever began that, and even if that was invalidated.
  Result<bool> is_capturing(Location where = Location::current()) const {
    detail::StreamAccess access{sink(), {"Stream::is_capturing", where}};
    CULVERT_TRY(access.open());
    return access.is_capturing();
  }

  /// Blocks until its work is done. Refused during a capture, which stays valid.
  Result<void> synchronize(Location where = Location::current()) const {
    return detail::synchronize(sink(), {"Stream::synchronize", where});
  }

  /// The same, but gives `cudaErrorTimeout` once `timeout` has passed.
  Result<void> synchronize(Timeout timeout, Location where = Location::current()) const {
    detail::StreamAccess access{sink(), {"Stream::synchronize", where}};
    CULVERT_TRY(access.open_outside_capture());
    return detail::poll_for([&] { return detail::driver().StreamQuery(access.stream); }, timeout,
                            access.call);
  }

  /// Whether its work is done. Never blocks. Refused during a capture, which stays valid.
  Result<bool> is_complete(Location where = Location::current()) const {
    detail::StreamAccess access{sink(), {"Stream::is_complete", where}};
    CULVERT_TRY(access.open_outside_capture());
    const detail::RelaxedScope relaxed;
    return detail::to_completion(detail::driver().StreamQuery(access.stream), access.call);
  }

  /// Makes its later work wait for what `event` last recorded. Does not block the host.
  /// If that was in a capture, this stream joins the capture. A capturing stream needs
  /// `InCapture::external` to wait for an event from outside.
  Result<void> wait(const EventRef& event, InCapture mode = InCapture::dependency,
                    Location where = Location::current()) const {
    detail::EventBlock* const block = event.block();
    const detail::Sink to = sink();
    // Raw calls may have recorded it in a capture, which this stream would then join.
    if (to.lane != nullptr && (block == nullptr || block->exposed)) to.lane->watch();
    const cuuint64_t place = event.recorded_in();
    const auto send = [&] {
      return detail::driver().StreamWaitEvent(to.stream, event.handle(), 0);
    };
    if (event.handle() != nullptr && !detail::EventBlock::is_capture(place) &&
        detail::Operation::try_untracked(to, send))
      return {};
    return detail::enqueue_on({*this, where}, "Stream::wait",
                              [&](detail::Operation& operation) -> Result<void> {
                                if (event.handle() == nullptr)
                                  return operation.call.moved_from("event");
                                if (block != nullptr && operation.capture)
                                  operation.capture->keep(*block);
                                return wait_in(operation, event.handle(), place, mode);
                              });
  }

  /// Makes its later work wait for the work on `other` so far. Does not block the host.
  /// In a capture this is both the fork and the join.
  Result<void> wait(const StreamRef& other, Location where = Location::current()) const {
    detail::Ref<detail::Fence> fence;
    cuuint64_t place = detail::EventBlock::outside;
    const Result<void> recorded =
        detail::enqueue_on({other, where}, "Stream::wait", [&](detail::Operation& operation) {
          const CUresult status =
              detail::Fence::record(*operation.context, operation.stream, fence);
          if (operation.capture && status == CUDA_SUCCESS) {
            place = operation.capture->id;
            operation.capture->reserve(fence);
          }
          return operation.call(status);
        });
    if (!recorded) return detail::refuse({*this, where}, recorded.error());
    return detail::enqueue_on({*this, where}, "Stream::wait", [&](detail::Operation& operation) {
      return wait_in(operation, fence->event(), place, InCapture::dependency);
    });
  }

  /// Takes the attributes of `source`, a stream of the same device, but keeps its own priority.
  /// Refused during a capture of either, which stays valid.
  Result<void> copy_attributes_from(const StreamRef& source,
                                    Location where = Location::current()) const {
    const detail::Call call{"Stream::copy_attributes_from", where};
    detail::StreamAccess from{source.sink(), call};
    detail::StreamAccess to{sink(), call};
    CULVERT_TRY(from.open_outside_capture());
    CULVERT_TRY(to.open_outside_capture());
    if (to.context != from.context) {
      return call.invalid({"the streams are in different contexts, on devices ", to.context->device,
                           " and ", from.context->device});
    }
    const detail::RelaxedScope relaxed;
    const detail::Driver& api = detail::driver();
    CUstreamAttrValue before{};
    int after = 0;
    CULVERT_TRY(call(api.StreamGetPriority(to.stream, &before.priority)));
    CULVERT_TRY(call(api.StreamCopyAttributes(to.stream, from.stream)));
    CULVERT_TRY(call(api.StreamGetPriority(to.stream, &after)));
    if (after == before.priority) return {};
    return call(api.StreamSetAttribute(to.stream, CU_STREAM_ATTRIBUTE_PRIORITY, &before));
  }

  /// Whether both have the same handle.
  friend bool operator==(const StreamRef& a, const StreamRef& b) noexcept {
    return a.sink().stream == b.sink().stream;
  }

 protected:
  /// @cond
  explicit StreamRef(detail::LaneUser lane) noexcept : lane_(std::move(lane)) {}
  detail::LaneUser lane_;
  /// @endcond

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const StreamRef& stream) {
    const std::string handle = detail::describe_stream(stream.sink().stream);
    const detail::Lane* const lane = stream.lane_.get();
    if (lane == nullptr) return detail::text({"Stream(", handle, ")"});
    return detail::text({"Stream(", handle, ", device ", lane->stream_context.device, ", priority ",
                         lane->priority, lane->flags == cudaStreamDefault ? ", blocking)" : ")"});
  }

  /// A reference that outlasts the `Target` it was made from.
  explicit StreamRef(const detail::Sink& sink) noexcept
      : lane_(detail::Ref<detail::Lane>{sink.lane}),
        raw_(sink.lane == nullptr ? sink.stream : nullptr) {}

  [[nodiscard]] detail::Sink sink() const noexcept {
    detail::Lane* const lane = lane_.get();
    return {lane != nullptr ? lane->stream : raw_, lane};
  }

  static Result<void> wait_in(detail::Operation& operation, CUevent event, cuuint64_t place,
                              InCapture mode) {
    const detail::Call& call = operation.call;
    const bool external = operation.capture && mode == InCapture::external;
    const auto wait = [&] {
      return detail::driver().StreamWaitEvent(
          operation.stream, event, external ? CU_EVENT_WAIT_EXTERNAL : CU_EVENT_WAIT_DEFAULT);
    };
    const bool captured = detail::EventBlock::is_capture(place);
    if (operation.capture && !external && place == detail::EventBlock::outside) {
      return call.fail(cudaErrorStreamCaptureIsolation,
                       {"a capture cannot depend on work outside it: wait before it begins, or "
                        "for an event with InCapture::external"});
    }
    if (!captured || external || (operation.capture && operation.capture->id == place)) {
      return call(wait());
    }
    const auto capture = detail::CaptureState::find(place);
    if (!capture) {
      return call.fail(cudaErrorCapturedEvent,
                       {"the event was last recorded in a capture that has ended"});
    }
    if (operation.capture) {
      return call.fail(cudaErrorStreamCaptureMerge, {"the two are in different captures"});
    }
    // From here on a failure is the capture's: it lacks the work that was meant for the fork.
    operation.capture = capture;
    CULVERT_TRY(call(operation.lane->is_owned() ? operation.lane->enter_capture(wait) : wait()));
    capture->note_fork(operation.stream);
    capture->keep_companions(*operation.lane);
    return {};
  }

  CUstream raw_ = nullptr;
};

}  // namespace culvert

#pragma once

// The one path by which work reaches a target. It makes the context current, notices captures,
// tracks what the work uses, and tells a capture or a recorder about failures.

#include <culvert/core/detail/sweep.hpp>
#include <culvert/stream/detail/capture_state.hpp>
#include <culvert/stream/recorder.hpp>

namespace culvert::detail {

/// A stream for the length of one call, with its context current.
class StreamAccess {
 public:
  StreamAccess(const Sink& sink, const Call& the_call) noexcept
      : call(the_call), stream(sink.stream), lane(sink.lane) {}
  StreamAccess(const StreamAccess&) = delete;
  StreamAccess& operator=(const StreamAccess&) = delete;

  /// Succeeds in a capture too, even an invalidated one, where `context` may stay null.
  Result<void> open() {
    if (lane == nullptr || !lane->is_owned()) return open_borrowed();
    context = &lane->stream_context;
    CULVERT_TRY(call(scope_.enter(context->handle)));
    return lane->is_watched() ? call(driver().StreamIsCapturing(stream, &capture_status))
                              : Result<void>{};
  }

  /// For what makes the host wait for or ask about the stream: refused before a capture sees it.
  Result<void> open_outside_capture() {
    CULVERT_TRY(open());
    if (is_capturing()) return call.refused_in_capture();
    return {};
  }

  [[nodiscard]] bool is_capturing() const noexcept {
    return capture_status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  const Call call;
  CUstream const stream;
  Lane* lane;  ///< Null only for a borrowed stream that is capturing.
  Context* context = nullptr;
  CUstreamCaptureStatus capture_status = CU_STREAM_CAPTURE_STATUS_NONE;

 private:
  Result<void> open_borrowed() {
    if (stream == nullptr) return call.moved_from("stream");
    CULVERT_TRY(load_driver(call));
    if (is_default_stream(stream)) {
      CULVERT_ASSIGN(context, current_context(call));
      CULVERT_TRY(call(scope_.enter(context->handle)));
    } else if (in_callback()) {
      return call.fail(cudaErrorNotPermitted);
    }
    CULVERT_TRY(call(driver().StreamIsCapturing(stream, &capture_status)));
    if (capture_status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) return {};
    if (is_capturing()) {
      CULVERT_ASSIGN(context, context_of(stream, call));
    } else {
      CULVERT_ASSIGN(borrowed_, borrow_lane(stream, call));
      lane = borrowed_.get();
      context = &lane->stream_context;
    }
    return call(scope_.enter(context->handle));
  }

  ContextScope scope_;
  LaneUser borrowed_;
};

/// Where the next node of a capture goes. Valid until the next call on the stream.
struct CaptureEdge {
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* data = nullptr;
  std::size_t count = 0;
};

class Operation : public StreamAccess {
 public:
  Operation(const Target& target, const char* name) noexcept
      : StreamAccess(Internals::sink(target), {name, target.location()}),
        recorder(Internals::sink(target).recorder) {}

  /// The context of an owned stream or a recorder, which takes no call to find. Otherwise null.
  static Context* known_context(const Sink& sink) noexcept {
    if (sink.recorder != nullptr) return sink.recorder->context_;
    return sink.lane != nullptr ? &sink.lane->stream_context : nullptr;
  }

  /// The usual case, without an `Operation`: the sink has a lane or a recorder,
  /// no capture is involved, and all that `work` uses has been there before. The driver takes the
  /// context from the stream. False, with nothing enqueued, in every other case and on any failure.
  template <class Work>
  CULVERT_DETAIL_HOT static bool try_submit(const Sink& sink, const Work& work,
                                            const Footprint& footprint) {
    const auto is_ready = [&sink](const Tracked* owner) {
      if (owner == moved_from_owner()) return false;
      return owner == nullptr || sink.recorder != nullptr || owner->knows(*sink.lane);
    };
    for (const Use& use : footprint.uses) {
      if (!is_ready(use.owner)) return false;
    }
    if (sink.recorder != nullptr) {
      if (sink.recorder->declares_) return false;
      sink.recorder->note(work, footprint);
      return true;
    }
    if constexpr (requires { work.owner; }) {
      if (!is_ready(work.owner)) return false;
    }
    if (this_thread().in_callback || sink.lane->has_open_births() || sink.lane->is_capturing() ||
        issue(work, sink.stream) != CUDA_SUCCESS) {
      return false;
    }
    sweep_sometimes();
    return true;
  }

  /// The same for one driver call that adds nothing to track, on a borrowed stream too.
  template <class Send>
  CULVERT_DETAIL_HOT static bool try_untracked(const Sink& sink, Send&& send) {
    const bool usual = sink.lane != nullptr
                           ? !this_thread().in_callback && !sink.lane->has_open_births() &&
                                 !sink.lane->is_capturing()
                           : is_running(sink.stream);
    if (!usual || sink.recorder != nullptr || send() != CUDA_SUCCESS) return false;
    sweep_sometimes();
    return true;
  }

  /// Whether a borrowed stream can be asked, and is not capturing.
  static bool is_running(CUstream stream) noexcept {
    CUstreamCaptureStatus status{};
    return stream != nullptr && driver_is_loaded() && !this_thread().in_callback &&
           driver().StreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
  }

  /// Fences tracked work that was just enqueued on a borrowed stream.
  static void mark_use(Lane& lane, CUstream stream) noexcept {
    if (lane.mark_use(stream) == CUDA_SUCCESS) return;
    // The work is queued and nothing will tell when it ends, so it must end now.
    const RelaxedScope relaxed;
    driver().StreamSynchronize(stream);
  }

  Result<void> begin() {
    if (recorder != nullptr) {
      context = recorder->context_;
      if (context != nullptr) return {};
      return call.fail(cudaErrorIllegalState, {"the Recorder's round is over"});
    }
    CULVERT_TRY(open());
    if (is_capturing()) CULVERT_TRY(join_capture());
    if (capture && capture->root().abandoned) CULVERT_TRY(leave_abandoned_capture());
    return capture ? Result<void>{} : call(lane->seal_births());
  }

  /// Whether the work runs later, perhaps often, and not in the order of this call.
  [[nodiscard]] bool is_deferred() const noexcept { return recorder != nullptr || is_capturing(); }

  /// Whether `admit` would have nothing to do. For long lists.
  [[nodiscard]] bool has_admitted(const Tracked* owner) const noexcept {
    return owner == nullptr ||
           (owner != moved_from_owner() && !capture && lane->is_owned() && owner->knows(*lane));
  }

  /// Keeps `owner`, which may be null, alive for the work that follows. Not for a recorder.
  Result<void> admit(Tracked* owner) {
    if (owner == nullptr) return {};
    if (owner == moved_from_owner()) return call.moved_from("buffer or other owner");
    if (capture) return capture->use(*owner, stream, call);
    needs_mark_ = !lane->is_owned();
    return call(owner->use_on(*lane, stream));
  }
  Result<void> admit(std::span<const Use> uses) {
    for (const Use& use : uses) CULVERT_TRY(admit(use.owner));
    return {};
  }

  /// Enqueues `work`, or has the recorder note it.
  template <class Work>
  Result<void> submit(const Work& work, const Footprint& footprint) {
    if (recorder != nullptr) {
      for (const Use& use : footprint.uses) {
        if (use.owner == moved_from_owner()) return call.moved_from("buffer");
      }
      recorder->note(work, footprint);
      return {};
    }
    CULVERT_TRY(admit(footprint.uses));
    return enqueue(work);
  }

  /// Enqueues `work`, whose uses have been admitted. Not for a recorder.
  template <class Work>
  Result<void> enqueue(const Work& work) {
    if constexpr (requires { work.owner; }) CULVERT_TRY(admit(work.owner));
    if constexpr (std::is_same_v<Work, KernelWork>) {
      if (capture && (work.shape.options & LaunchShape::prioritized) != 0)
        capture->root().prioritized = true;
    }
    return call(issue(work, stream));
  }

  /// Blocks until work enqueued now would start, for the host to do that work instead. An event
  /// also sees the order that the legacy stream imposes.
  Result<void> await_turn() const {
    const RelaxedScope relaxed;
    Ref<Fence> turn;
    CULVERT_TRY(call(Fence::record(*context, stream, turn)));
    return call(driver().EventSynchronize(turn->event()));
  }

  /// Tells the recorder of a buffer that was just made on it.
  void note_allocation(Tracked& block) const { recorder->note_allocation(block); }

  Result<CaptureEdge> capture_edge() {
    if (!is_capturing())
      return call.fail(cudaErrorIllegalState, {"the stream is not being captured"});
    CaptureEdge edge;
    CULVERT_TRY(call(driver().StreamGetCaptureInfo(stream, &capture_status, &edge.id, &edge.graph,
                                                   &edge.nodes, &edge.data, &edge.count)));
    if (edge.graph == nullptr) return call.fail(cudaErrorStreamCaptureInvalidated);
    return edge;
  }

  /// Call it whatever `begin` returned.
  void finish(const Result<void>& outcome) {
    if (needs_mark_) mark_use(*lane, stream);
    if (recorder != nullptr) {
      if (!outcome) recorder->note_failure(outcome.error());
      recorder->end_declaration();
    } else if (!outcome) {
      note_failure(outcome.error());
    } else {
      sweep_sometimes();
    }
  }

  Recorder* const recorder;
  Ref<CaptureState> capture;

 private:
  Result<void> join_capture() {
    CULVERT_ASSIGN(const CaptureEdge edge, capture_edge());
    CULVERT_TRY(call(CaptureState::join(edge.id, edge.graph, capture)));
    if (lane != nullptr) capture->keep_companions(*lane);
    return {};
  }

  /// Work must not vanish into a capture that nobody will get a graph from.
  CULVERT_DETAIL_COLD Result<void> leave_abandoned_capture() {
    capture.reset();
    sweep(Sweep::full);
    CULVERT_TRY(open());
    if (!is_capturing()) return {};
    return call.fail(cudaErrorIllegalState,
                     {"the stream's Capture was destroyed, but cannot end before its Enqueues "
                      "have, or on another thread than its own"});
  }

  CULVERT_DETAIL_COLD void note_failure(const Error& error) {
    // If the stream could not be asked, the work was meant for this thread's capture, if any.
    if (!capture && !in_callback() && this_thread().capture != 0 &&
        (lane == nullptr || is_capturing() || lane->is_capturing())) {
      capture = CaptureState::find(this_thread().capture);
    }
    if (capture) capture->note_failure(error);
  }

  bool needs_mark_ = false;
};

/// Runs `body(Operation&)` for a target that may be a recorder.
template <class Body>
Result<void> submit_to(const Target& target, const char* name, Body&& body) {
  Operation operation{target, name};
  Result<void> outcome = operation.begin();
  if (outcome) outcome = body(operation);
  operation.finish(outcome);
  return outcome;
}

/// Runs `body(Operation&)`, which calls the driver itself, so that a recorder cannot take it.
template <class Body>
Result<void> enqueue_on(const Target& target, const char* name, Body&& body) {
  return submit_to(target, name, [&](Operation& operation) -> Result<void> {
    if (operation.recorder == nullptr) return body(operation);
    return operation.call.fail(cudaErrorNotSupported,
                               {"a Recorder cannot note this: put it in Recorder::section"});
  });
}

/// Returns `error`, found before anything was enqueued, and fails the target's capture or round.
CULVERT_DETAIL_COLD inline Error refuse(const Target& target, const Error& error) {
  Operation operation{target, ""};
  static_cast<void>(operation.begin());
  operation.finish(error);
  return error;
}

}  // namespace culvert::detail

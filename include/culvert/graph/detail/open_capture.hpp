#pragma once

#include <culvert/stream/stream.hpp>

namespace culvert::detail {

/// A capture that Culvert began. Releasing the block ends it and discards the graph, which can
/// happen only on its own thread and with no `Enqueue` open in it.
class OpenCapture final : public Block {
 public:
  OpenCapture(Context& home, const Sink& sink) noexcept
      : Block(&home), stream(Internals::make<StreamRef>(sink)) {}
  ~OpenCapture() override {
    CUgraph graph = nullptr;
    if (state) static_cast<void>(end(graph));
    discard(graph);
  }

  Readiness poll() noexcept override {
    const bool may_end = !state || (is_on_this_thread() && state->begin_ending());
    return may_end ? Readiness::ready : Readiness::waiting;
  }

  /// `body`, if not null, is the graph of a conditional node in `parent`, to capture into.
  static Result<Ref<OpenCapture>> begin(const Target& target, CUstreamCaptureMode mode,
                                        const Call& call, CUgraph body = nullptr,
                                        const Ref<CaptureState>& parent = {}) {
    const Sink& sink = Internals::sink(target);
    if (sink.recorder != nullptr) {
      return call.fail(cudaErrorNotSupported,
                       {"a Recorder cannot be captured: use Recorder::section"});
    }
    if (sink.stream == CU_STREAM_LEGACY) {
      return call.fail(cudaErrorStreamCaptureUnsupported,
                       {"the legacy default stream cannot be captured: create a Stream"});
    }
    sweep(Sweep::full);  // An abandoned capture of this stream may be waiting to end.
    StreamAccess access{sink, call};
    CULVERT_TRY(access.open());
    if (access.is_capturing())
      return call.fail(cudaErrorIllegalState, {"the stream is already being captured"});
    if (access.lane->open_enqueues != 0) {
      return call.fail(cudaErrorIllegalState, {"an Enqueue is open on the stream: end it first"});
    }
    auto capture = make_block<OpenCapture>(*access.context, sink);
    const auto start = [&] { return capture->start(access.stream, mode, body, parent); };
    CULVERT_TRY(call(access.lane->is_owned() ? access.lane->enter_capture(start) : start()));
    capture->state->keep_companions(*access.lane);
    return capture;
  }

  /// Ends it, and gives the first cause if it failed. Then `graph` is null. If it cannot end now
  /// it stays open, and `state` stays set.
  Result<Ref<CaptureState>> finish(CUgraph& graph, const Call& call) {
    if (in_callback()) return call.fail(cudaErrorNotPermitted);
    if (!is_on_this_thread()) {
      return call.fail(cudaErrorStreamCaptureWrongThread,
                       {"a capture must end on the thread that began it"});
    }
    ContextScope scope;
    CULVERT_TRY(call(scope.enter(context->handle)));
    if (!state->begin_ending()) {
      return call.fail(
          cudaErrorIllegalState,
          {"an Enqueue or a conditional body that began in this capture is still open"});
    }
    Ref<CaptureState> contents = state;
    const CUresult status = end(graph);
    Result<void> outcome = contents->outcome();
    if (outcome && status == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
      const std::string forks = contents->forks();
      outcome =
          call.fail(cudaErrorStreamCaptureUnjoined,
                    {"unjoined fork: a stream joined the capture, and the capturing stream did not "
                     "wait for its last work",
                     forks.empty() ? "" : " (forks: " + forks + ")"});
    }
    if (outcome) outcome = call(status);
    if (outcome) return contents;
    discard(std::exchange(graph, nullptr));
    return outcome.error();
  }

  [[nodiscard]] bool is_on_this_thread() const noexcept { return thread_ == &this_thread(); }

  const StreamRef stream;
  CUstream outer_stream = nullptr;  ///< For a body: that of the capture that it pins.
  Ref<CaptureState> state;          ///< Null once it has ended.

 private:
  CUresult start(CUstream handle, CUstreamCaptureMode mode, CUgraph body,
                 const Ref<CaptureState>& parent) {
    // Until the state exists, another thread would take the capture for someone else's.
    const std::scoped_lock lock{process().parts.get<Captures>().mutex};
    is_body_ = body != nullptr;
    if (is_body_ && !parent->pin()) return CUDA_ERROR_ILLEGAL_STATE;
    CUresult status =
        is_body_ ? driver().StreamBeginCaptureToGraph(handle, body, nullptr, nullptr, 0, mode)
                 : driver().StreamBeginCapture(handle, mode);
    if (status != CUDA_SUCCESS) {
      if (is_body_) parent->unpin();
      return status;
    }
    CUstreamCaptureStatus active{};
    cuuint64_t id = 0;
    status =
        driver().StreamGetCaptureInfo(handle, &active, &id, nullptr, nullptr, nullptr, nullptr);
    state = make_block<CaptureState>(CaptureState::Origin::culvert, id, parent);
    outer_ = std::exchange(thread_->capture, id);
    ++context->captures;
    return status;
  }

  CUresult end(CUgraph& graph) noexcept {
    const Ref<CaptureState> ended = std::move(state);
    CUresult status = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    const Sink sink = Internals::sink(stream);
    // Ending an invalidated capture destroys its graph, and with it the bodies' graphs. Where one
    // of those would be destroyed twice, which crashes the driver, a stream is left capturing for
    // good.
    const bool stuck = is_invalidated(sink.stream) &&
                       (is_body_ ? is_invalidated(outer_stream) : ended->damaged.load());
    if (!stuck) {
      status = driver().StreamEndCapture(sink.stream, &graph);
      if (status != CUDA_SUCCESS && is_body_) ended->root().damaged = true;
    } else if (sink.lane != nullptr) {
      sink.lane->retain();
    }
    if (status != CUDA_SUCCESS || is_body_ || ended->damaged) graph = nullptr;
    if (is_body_) ended->parent->unpin();
    ended->close();
    --context->captures;
    if (thread_->capture == ended->id) thread_->capture = CaptureState::find(outer_) ? outer_ : 0;
    return status;
  }

  static bool is_invalidated(CUstream handle) noexcept {
    CUstreamCaptureStatus status{};
    return driver().StreamIsCapturing(handle, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  }

  static void discard(CUgraph graph) noexcept {
    if (graph != nullptr) report_release(driver().GraphDestroy(graph), "discarding a capture");
  }

  Thread* thread_ = &this_thread();
  cuuint64_t outer_ = 0;
  bool is_body_ = false;
};

/// Of a body's error and its capture's, the one that came first.
inline Error first_cause(const Error& returned, CaptureState& state) {
  const Result<void> noted = state.outcome();
  return noted || noted.error() == cudaErrorStreamCaptureInvalidated ? returned : noted.error();
}

}  // namespace culvert::detail

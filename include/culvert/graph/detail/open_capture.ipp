#pragma once

#include <culvert/core/detail/thread_exit.hpp>
#include <culvert/graph/detail/open_capture.hpp>
#include <culvert/work/following_handle.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY OpenCapture::~OpenCapture() {
  if (!open_) return;
  CUgraph graph = nullptr;
  static_cast<void>(end(graph));
  discard(graph);
}

CULVERT_DETAIL_BODY Readiness OpenCapture::poll() noexcept {
  const bool may_end = !open_ || (is_on_this_thread() && state->begin_ending());
  return may_end ? Readiness::ready : Readiness::waiting;
}

CULVERT_DETAIL_BODY Result<Ref<OpenCapture>> OpenCapture::begin(const CallTarget& target,
                                                                CUstreamCaptureMode mode,
                                                                const Call& call,
                                                                const CaptureInto& into) {
  const Sink& sink = Internals::sink(target);
  CULVERT_DETAIL_TRY(sink.check_is_stream(call));
  if (sink.stream == CU_STREAM_LEGACY) {
    return call.fail(cudaErrorStreamCaptureUnsupported,
                     {"the legacy default stream cannot be captured: create a Stream"});
  }
  catch_up(sink.stream);
  sweep(Sweep::unqueued);  // An abandoned capture of this stream may be waiting to end.
  StreamAccess access{sink, call};
  CULVERT_DETAIL_TRY(access.open());
  if (access.is_capturing())
    return call.fail(cudaErrorIllegalState, {"the stream is already being captured"});
  if (access.lane->open_enqueues != 0) {
    return call.fail(cudaErrorIllegalState, {"an Enqueue is open on the stream: end it first"});
  }
  auto capture = make_block<OpenCapture>(*access.context, sink);
  at_thread_exit<&end_all_of_this_thread>();
  if (!capture->ticket_.take(*access.context)) {
    return call.fail(cudaErrorIllegalState,
                     {"a capture cannot begin in the destructor of a library's handle"});
  }
  OwnedLane* const lane = sink.lane;
  CUresult status = lane != nullptr ? lane->enter_capture() : CUDA_SUCCESS;
  if (status == CUDA_SUCCESS) {
    status = capture->start(access.stream, mode, into);
    if (lane != nullptr && (!capture->open_ || !capture->state->add_member(*lane)))
      lane->leave_capture();
  }
  if (!capture->open_) capture->ticket_.give_back(*access.context);
  CULVERT_DETAIL_TRY(call(status));
  capture->state->keep_bound_handles(*access.lane);
  if (process_part<FollowingHandles>().newest != nullptr)
    CULVERT_DETAIL_TRY(
        operate(sink, call, [](Operation& operation) { return move_handles_in(operation); }));
  return capture;
}

CULVERT_DETAIL_BODY Result<Ref<GraphContents>> OpenCapture::finish(CUgraph& graph,
                                                                   const Call& call) {
  if (in_callback()) return call.fail(cudaErrorNotPermitted);
  if (!open_) {
    return call.fail(cudaErrorStreamCaptureWrongThread,
                     {"the capture was discarded when the thread that began it exited"});
  }
  if (!is_on_this_thread()) {
    return call.fail(cudaErrorStreamCaptureWrongThread,
                     {"a capture must end on the thread that began it"});
  }
  catch_up(Internals::sink(stream).stream);
  ContextScope scope;
  CULVERT_DETAIL_TRY(call(scope.enter(context->handle)));
  if (!state->begin_ending()) {
    return call.fail(cudaErrorIllegalState,
                     {"an Enqueue or a conditional body that began in this capture is still open"});
  }
  List<Tracked*> survivors;
  if (!state->temporaries.list_survivors(survivors)) {
    state->note_failure(call.invalid(
        {"the graph reads a buffer that was made uninitialized in the capture, where it shares "
         "memory with earlier temporaries: make a graph's inputs before the capture"}));
  }
  Ref<GraphContents> contents = state->contents;
  const CUresult status = end(graph);
  Result<void> outcome = state->outcome();
  if (outcome && status == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
    const std::string forks = state->forks();
    outcome =
        call.fail(cudaErrorStreamCaptureUnjoined,
                  {"unjoined fork: a stream joined the capture, and the capturing stream did not "
                   "wait for its last work",
                   forks.empty() ? "" : " (forks: " + forks + ")"});
  }
  if (outcome) outcome = call(status);
  if (outcome && !is_body_ && !this_thread().hides_captures)
    contents->await_launch(std::move(survivors));
  if (outcome) return contents;
  discard(std::exchange(graph, nullptr));
  return outcome.error();
}

CULVERT_DETAIL_BODY CUresult OpenCapture::start(CUstream handle, CUstreamCaptureMode mode,
                                                const CaptureInto& into) {
  // Until the state exists, another thread would take the capture for someone else's.
  const std::scoped_lock lock{process_part<Captures>().mutex};
  is_body_ = into.graph != nullptr;
  if (into.parent && !into.parent->pin()) return CUDA_ERROR_ILLEGAL_STATE;
  CUresult status =
      is_body_ ? driver().StreamBeginCaptureToGraph(handle, into.graph, nullptr, nullptr, 0, mode)
               : driver().StreamBeginCapture(handle, mode);
  if (status != CUDA_SUCCESS) {
    if (into.parent) into.parent->unpin();
    return status;
  }
  CUstreamCaptureStatus active{};
  cuuint64_t id = 0;
  status = driver().StreamGetCaptureInfo(handle, &active, &id, nullptr, nullptr, nullptr, nullptr);
  state =
      make_block<CaptureState>(CaptureState::Origin::culvert, id,
                               is_body_ ? into.contents : make_block<GraphContents>(), into.parent);
  ticket_.capture_id = id;
  older_ = std::exchange(thread_->newest, this);
  open_ = true;
  return status;
}

CULVERT_DETAIL_BODY CUresult OpenCapture::end(CUgraph& graph) noexcept {
  const Ref<CaptureState> ended = state;
  CUresult status = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  const Sink sink = Internals::sink(stream);
  // Ending an invalidated capture destroys its graph, and with it the bodies' graphs. Where one
  // of those would be destroyed twice, which crashes the driver, a stream is left capturing for
  // good.
  const bool stuck = is_invalidated(sink.stream) && (is_body_ ? is_invalidated(ended->outer_stream)
                                                              : ended->contents->damaged.load());
  if (!stuck) {
    status = driver().StreamEndCapture(sink.stream, &graph);
    if (status != CUDA_SUCCESS && is_body_) ended->contents->damaged = true;
  } else if (sink.lane != nullptr) {
    sink.lane->retain();
  }
  if (status != CUDA_SUCCESS || is_body_ || ended->contents->damaged) graph = nullptr;
  if (ended->parent) ended->parent->unpin();
  ended->close(stuck);

  close();
  return status;
}

CULVERT_DETAIL_BODY void OpenCapture::close() noexcept {
  OpenCapture** link = &thread_->newest;
  while (*link != this) link = &(*link)->older_;
  *link = older_;
  ticket_.give_back(*context);
  open_ = false;
}

CULVERT_DETAIL_BODY void OpenCapture::end_all_of_this_thread() noexcept {
  while (OpenCapture* const capture = thread_part<OfThread>().newest) {
    ContextScope scope;
    if (!capture->context->is_alive() || scope.enter(capture->context->handle) != CUDA_SUCCESS) {
      capture->close();
      continue;
    }
    // An Enqueue that was moved to another thread may be open in it, but end the capture anyway: no
    // other thread can.
    static_cast<void>(capture->state->begin_ending());
    const RelaxedScope relaxed;
    CUgraph graph = nullptr;
    static_cast<void>(capture->end(graph));
    discard(graph);
  }
}

CULVERT_DETAIL_BODY bool OpenCapture::is_invalidated(CUstream handle) noexcept {
  CUstreamCaptureStatus status{};
  return driver().StreamIsCapturing(handle, &status) == CUDA_SUCCESS &&
         status == CU_STREAM_CAPTURE_STATUS_INVALIDATED;
}

CULVERT_DETAIL_BODY void OpenCapture::discard(CUgraph graph) noexcept {
  if (graph != nullptr) report_release(driver().GraphDestroy(graph), "discarding a capture");
}

CULVERT_DETAIL_BODY Error first_cause(const Error& returned, CaptureState& state) {
  const Result<void> noted = state.outcome();
  return noted || noted.error() == cudaErrorStreamCaptureInvalidated ? returned : noted.error();
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

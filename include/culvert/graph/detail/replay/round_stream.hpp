#pragma once

// Runs and captures the raw work of a body.

#include <culvert/graph/capture.hpp>
#include <culvert/graph/detail/replay/captured_work.hpp>
#include <culvert/stream/detail/context_hold.hpp>
#include <culvert/work/open_round.hpp>

#include <cstdint>
#include <exception>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The stream of a round, as the raw work in its body meets it.
struct RoundStream {
  /// Runs the callable with the stream's context current. What it gives to the stream is its own.
  Result<void> run(const RawWork& work, const Call& call) const {
    const Setting aside{innermost_round(), outer};
    hand_over(sink, work.caller);
    const RawCallListener::Pause pause;
    ContextHold current;
    CULVERT_DETAIL_TRY(call(current.begin(context)));
    return work.body(sink.stream);
  }

  Result<CapturedWork> capture(const RawWork& work, const Call& call) const {
    const Setting aside{innermost_round(), outer};
    ContextScope scope;
    CULVERT_DETAIL_TRY(call(scope.enter(context.handle)));
    const Setting hidden{this_thread().hides_captures, true};
    // Users' code must not get away with a `cudaMalloc` or a `cudaFree` that no launch repeats.
    const bool is_strict = work.caller == RawCaller::section ||
                           (work.identity != nullptr && work.identity->is_promised);
    CULVERT_DETAIL_ASSIGN(
        Capture open, Capture::begin(Internals::make<Target>(sink, call.where),
                                     is_strict ? CaptureMode::this_thread : CaptureMode::relaxed));
    CaptureState& state = *Internals::block(open)->state;
    state.replayed_on.stream = sink.stream;
    state.replayed_on.lane = lane;
    if (const Result<void> ran = run(work, call); !ran) return first_cause(ran.error(), state);
    CULVERT_DETAIL_ASSIGN(Graph graph, open.end(call.where));
    return CapturedWork::of(std::move(graph), call);
  }

  /// For a call that runs directly if this fails, and then gives any error that is its own. So a
  /// failure leaves nothing behind: no exception, and no error for `cudaGetLastError`.
  Result<CapturedWork> try_capture(const RawWork& work, const Call& call) const {
#if CULVERT_DETAIL_EXCEPTIONS
    try {
#endif
      if (Result<CapturedWork> captured = capture(work, call)) return captured;
#if CULVERT_DETAIL_EXCEPTIONS
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): Thrust's way to fail
    }
#endif
    static_cast<void>(cudaGetLastError());
    return call.fail(cudaErrorStreamCaptureUnsupported);
  }

  Sink sink;
  Context& context;
  OpenRound* outer;
  std::uint64_t lane;  ///< Its serial.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

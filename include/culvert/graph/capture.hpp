#pragma once

#include <culvert/graph/detail/open_capture.hpp>
#include <culvert/graph/graph.hpp>

#include <concepts>

namespace culvert {

/// Which threads CUDA forbids raw calls such as `cudaMalloc` during a capture. Culvert's own calls
/// and destructors are safe in all three.
enum class CaptureMode : unsigned char {
  global = cudaStreamCaptureModeGlobal,            ///< All threads.
  this_thread = cudaStreamCaptureModeThreadLocal,  ///< The one that captures.
  relaxed = cudaStreamCaptureModeRelaxed,          ///< None.
};

/// A scope in which the work given to a stream becomes a graph instead of running.
/// If it is destroyed before `end`, the work is discarded and the stream is usable again.
/// End or destroy it on the thread that began it.
class Capture {
 public:
  /// A borrowed stream must outlast the capture.
  static Result<Capture> begin(const Target& stream, CaptureMode mode = CaptureMode::global) {
    CULVERT_ASSIGN(auto open,
                   detail::OpenCapture::begin(stream, static_cast<CUstreamCaptureMode>(mode),
                                              {"Capture::begin", stream.location()}));
    return Capture{std::move(open)};
  }

  /// Leaves `other` ended.
  Capture(Capture&& other) noexcept = default;
  Capture& operator=(Capture&&) = delete;
  ~Capture() {
    if (!open_) return;
    open_->state->abandoned = true;
    if (!open_->is_on_this_thread() && !detail::process().exiting) {
      report_error(Error{cudaErrorStreamCaptureWrongThread, "destroying a Capture",
                         "another thread began it, so it ends at one of that thread's next calls"});
    }
  }

  /// Gives the graph. If any Culvert enqueue in it failed, even one whose result was ignored, gives
  /// the first such error instead. While an `Enqueue` is open in it, fails and stays open.
  Result<Graph> end(Location where = Location::current()) {
    const detail::Call call{"Capture::end", where};
    if (!open_)
      return call.fail(cudaErrorIllegalState, {"the capture has ended or was moved from"});
    CUgraph graph = nullptr;
    auto contents = open_->finish(graph, call);
    detail::Context& context = *open_->context;
    if (!open_->state) open_.reset();
    CULVERT_TRY(contents);
    return detail::Internals::make<Graph>(
        detail::make_block<detail::GraphBlock>(context, graph, *std::move(contents)));
  }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const Capture& scope) {
    return scope.open_ ? "Capture(of " + to_string(scope.open_->stream) + ")" : "Capture(ended)";
  }

  explicit Capture(detail::Ref<detail::OpenCapture> open) noexcept : open_(std::move(open)) {}
  [[nodiscard]] detail::OpenCapture* block() const noexcept { return open_.get(); }

  detail::Ref<detail::OpenCapture> open_;
};

/// Captures what `body()` enqueues on `stream`. It returns a `Result<void>` or nothing.
/// An error or an exception ends the capture, and leaves the stream usable.
template <std::invocable Body>
Result<Graph> capture(const Target& stream, Body&& body, CaptureMode mode = CaptureMode::global) {
  CULVERT_ASSIGN(Capture scope, Capture::begin(stream, mode));
  const Result<void> outcome = detail::run_body(body);
  if (!outcome)
    return detail::first_cause(outcome.error(), *detail::Internals::block(scope)->state);
  return scope.end(stream.location());
}

/// @cond
inline std::string culvert_describe(CaptureMode mode) {
  constexpr const char* names[] = {"global", "this thread", "relaxed"};
  return names[static_cast<int>(mode)];
}
/// @endcond

}  // namespace culvert

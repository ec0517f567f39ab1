// Stream capture: its modes, forks and joins, and what invalidates it.

#include "simulator/machine.hpp"

#include <algorithm>

namespace simulator {

void ruin(Capture& capture, CUresult status) {
  capture.invalidated = true;
  refuse(status);
}

void require_valid(const Capture& capture) {
  if (capture.invalidated) refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

void check_capture_mode() {
  const CUstreamCaptureMode mode = this_thread().mode;
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  bool forbidden = false;
  for (const auto& capture : machine().captures) {
    const bool forbids = capture->thread == std::this_thread::get_id()
                             ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                             : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                   mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (forbids) forbidden = capture->invalidated = true;
  }
  if (forbidden) refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void submit(const StreamPtr& stream, Work work) {
  if (!stream->capture) return enqueue(stream, std::move(work));
  require_valid(*stream->capture);
  machine().graphs.at(stream->capture->graph)->nodes.push_back({std::move(work)});
  ++stream->captured[stream->id];
}

void wait_in_capture(const StreamPtr& stream, const Event& event) {
  if (!event.recorded) return;
  if (!event.capture) ruin(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  const auto capture = event.capture;
  const Clock recorded = event.clock;
  visit(stream.get(), true);
  keep_instead(true);
  if (capture->streams.empty()) refuse(CUDA_ERROR_CAPTURED_EVENT);
  if (stream->is_legacy) ruin(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  require_valid(*capture);
  if (!stream->capture) {
    stream->capture = capture;
    capture->streams.push_back(stream);
  } else if (stream->capture != capture) {
    capture->invalidated = true;
    ruin(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  for (const auto& [id, tick] : recorded) {
    stream->captured[id] = std::max(stream->captured[id], tick);
  }
}

namespace {

SIMULATE(ThreadExchangeStreamCaptureMode, CUstreamCaptureMode* mode) {
  std::swap(*mode, this_thread().mode);
}

SIMULATE(StreamBeginCapture, CUstream handle, CUstreamCaptureMode mode) {
  static cuuint64_t last_id = 0;
  const StreamPtr stream = touch(handle);
  if (stream->is_legacy) refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  visit(stream.get(), true);
  keep_instead(true);
  if (stream->capture) refuse(CUDA_ERROR_ILLEGAL_STATE);
  stream->capture =
      std::make_shared<Capture>(Capture{.id = ++last_id,
                                        .mode = mode,
                                        .thread = std::this_thread::get_id(),
                                        .graph = machine().graphs.add(std::make_shared<Graph>()),
                                        .streams = {stream}});
  machine().captures.insert(stream->capture);
}

SIMULATE(StreamEndCapture, CUstream handle, CUgraph* graph) {
  const StreamPtr origin = touch(handle);
  const auto capture = origin->capture;
  *graph = nullptr;
  if (!capture) refuse(CUDA_ERROR_ILLEGAL_STATE);
  if (capture->streams.front() != origin) ruin(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      capture->thread != std::this_thread::get_id()) {
    ruin(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }
  for (const StreamPtr& stream : capture->streams) visit(stream.get(), true);
  keep_instead(true);

  Clock reached = origin->captured;
  bool joined = true;
  for (const StreamPtr& stream : std::exchange(capture->streams, {})) {
    joined = joined && reached[stream->id] == stream->captured[stream->id];
    stream->capture.reset();
    stream->captured.clear();
  }
  machine().captures.erase(capture);
  if (capture->invalidated || !joined) machine().graphs.remove(capture->graph);
  require_valid(*capture);
  if (!joined) refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  *graph = capture->graph;
}

SIMULATE(StreamGetCaptureInfo, CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
         CUgraph* graph, const CUgraphNode** nodes, const CUgraphEdgeData** edges,
         std::size_t* count) {
  const StreamPtr stream = touch(handle);
  for (const auto& open : machine().captures) {
    if (stream->is_legacy && open->streams.front()->flags != CU_STREAM_NON_BLOCKING) {
      refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
  }
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  const Capture* const capture = stream->capture.get();
  if (capture == nullptr) return;
  *status =
      capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (id != nullptr) *id = capture->id;
  if (capture->invalidated) return;
  if (graph != nullptr) *graph = capture->graph;
  // Edges are not simulated: nodes run in the order in which they were added.
  if (nodes != nullptr) *nodes = nullptr;
  if (edges != nullptr) *edges = nullptr;
  if (count != nullptr) *count = 0;
}

SIMULATE(StreamIsCapturing, CUstream handle, CUstreamCaptureStatus* status) {
  simulate_StreamGetCaptureInfo(handle, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

}  // namespace
}  // namespace simulator

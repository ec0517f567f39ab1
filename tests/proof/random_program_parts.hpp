#pragma once

// What the random program and the pairs of captures and calls are made of. All of it reports by
// `Result`, and so may run on any thread.

#include "proof/scene.hpp"
#include "simulator/simulator.hpp"

#include <culvert/diagnostics/checks.hpp>
#include <culvert/graph/replay.hpp>

#include <mutex>

namespace testing {

using Status = cu::Result<void>;

inline Status expect(bool holds, const char* promise,
                     cu::Location where = cu::Location::current()) {
  if (holds) return {};
  return cu::Error{cudaErrorUnknown, "the test", std::string{"it expected "} + promise, where};
}

inline Status allowing(cudaError_t code, const Status& outcome) {
  return outcome || outcome.error() == code ? Status{} : outcome;
}

enum class StreamKind { owned, exposed, borrowed };

/// A stream of any kind. One whose handle is out belongs to the thread that took the handle.
class AnyStream {
 public:
  /// The per-thread stream.
  AnyStream() = default;
  explicit AnyStream(cu::StreamRef stream) : stream_(std::move(stream)) {}

  static cu::Result<AnyStream> create(StreamKind kind) {
    AnyStream made;
    if (kind == StreamKind::borrowed) {
      cudaStream_t handle = nullptr;
      CULVERT_TRY(cu::check(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking)));
      simulator::claim(handle);
      made.handle_ = {handle, cudaStreamDestroy};
      made.stream_ = handle;
    } else {
      CULVERT_ASSIGN(made.stream_, cu::Stream::create());
      if (kind == StreamKind::exposed) made.expose();
    }
    return made;
  }

  [[nodiscard]] const cu::StreamRef& get() const { return stream_; }
  [[nodiscard]] bool is_exposed() const { return handle_ != nullptr; }

  cudaStream_t expose() {
    if (!handle_) {
      handle_ = {stream_.native(), [alive = stream_](cudaStream_t it) { simulator::unclaim(it); }};
      simulator::claim(handle_.get());
    }
    return handle_.get();
  }

 private:
  cu::StreamRef stream_ = cu::StreamRef::per_thread();
  std::shared_ptr<CUstream_st> handle_;
};

/// Like `cu::capture`, but Culvert sees neither the beginning nor the end.
template <class Body>
cu::Result<cu::Graph> capture_raw(AnyStream& stream, const Body& body, cu::CaptureMode mode) {
  cudaStream_t handle = stream.expose();
  CULVERT_TRY(cu::check(cudaStreamBeginCapture(handle, static_cast<cudaStreamCaptureMode>(mode))));
  const Status filled = body();
  cudaGraph_t raw = nullptr;
  const Status ended = cu::check(cudaStreamEndCapture(handle, &raw), "ending a raw capture");
  auto graph = cu::Graph::adopt(raw);
  CULVERT_TRY(filled);
  CULVERT_TRY(ended);
  return graph;
}

/// Like `later.wait(earlier)`, unseen by Culvert. In a capture `event` must outlast that.
inline Status wait_raw(AnyStream& later, AnyStream& earlier, const cu::Event& event) {
  CULVERT_TRY(cu::check(cudaEventRecord(event.native(), earlier.expose())));
  CULVERT_TRY(cu::check(cudaStreamWaitEvent(later.expose(), event.native(), 0)));
  return cu::declare_wait(later.get(), earlier.get());
}

struct Exhausted final : cu::MemoryResource {
  [[nodiscard]] cu::MemoryKind kind() const noexcept override { return cu::MemoryKind::device; }
  [[nodiscard]] cu::ReleaseMode release_mode() const noexcept override {
    return cu::ReleaseMode::stream_ordered;
  }
  cu::Result<void*> allocate(std::size_t /*bytes*/, cudaStream_t /*stream*/) override {
    return cu::Error{cudaErrorMemoryAllocation, "allocating", "this resource has no memory"};
  }
  void deallocate(void* /*memory*/, std::size_t /*bytes*/,
                  cudaStream_t /*stream*/) noexcept override {}
};

/// Makes Culvert do all that it does before it reports that memory ran out.
inline Status be_refused_memory(const cu::StreamRef& stream) {
  const auto buffer = Ints::uninitialized(stream, length, std::make_shared<Exhausted>());
  if (buffer) return expect(false, "the allocation to be refused");
  return allowing(cudaErrorMemoryAllocation, buffer.error());
}

inline Status trim_pools() {
  for (const cu::MemoryKind kind : {cu::MemoryKind::device, cu::MemoryKind::pinned}) {
    CULVERT_ASSIGN(const auto resource, cu::default_resource(kind));
    resource->trim();
  }
  return {};
}

/// It is refused while a `Capture` is open. Nothing can make it safe beside a raw capture.
inline Status synchronize_device() {
  return allowing(cudaErrorStreamCaptureUnsupported, cu::Device{0}.synchronize());
}

/// Passes objects from thread to thread.
template <class T>
class Mailbox {
 public:
  void post(T item) {
    const std::scoped_lock lock{mutex_};
    items_.push_back(std::move(item));
  }

  std::vector<T> take_all() {
    const std::scoped_lock lock{mutex_};
    return std::exchange(items_, {});
  }

  bool empty() {
    const std::scoped_lock lock{mutex_};
    return items_.empty();
  }

 private:
  std::mutex mutex_;
  std::vector<T> items_;
};

}  // namespace testing

#pragma once

// For tests that watch when things are released.

#include "support/counting_resource.hpp"
#include "support/kernels.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>

#include <chrono>
#include <memory>
#include <thread>
#include <vector>

namespace testing {

using Ints = cu::Buffer<int>;

/// The length of the buffers in these tests.
inline constexpr int length = 64;
inline constexpr cu::LaunchConfig one_block{1, length};

inline std::vector<int> all(int value) { return std::vector<int>(length, value); }

template <class Memory>
cu::Result<void> add(const cu::Target& target, int value, Memory& memory) {
  return cu::launch(target, one_block, add_to, length, value, memory);
}

/// Copies with a kernel.
template <class From, class To>
cu::Result<void> assign(const cu::Target& target, const From& from, To& to) {
  return cu::launch(target, one_block, scale, length, 1, 0, from, to);
}

/// Overwrites memory as it is freed, so that a release that comes too early shows in the data.
class PoisoningResource final : public cu::MemoryResource {
 public:
  explicit PoisoningResource(cu::MemoryKind of) : upstream_(must(cu::default_resource(of))) {}

  [[nodiscard]] cu::MemoryKind kind() const noexcept override { return upstream_->kind(); }
  [[nodiscard]] cu::ReleaseMode release_mode() const noexcept override {
    return upstream_->release_mode();
  }
  cu::Result<void*> allocate(std::size_t bytes, cudaStream_t stream) override {
    return upstream_->allocate(bytes, stream);
  }
  void deallocate(void* memory, std::size_t bytes, cudaStream_t stream) noexcept override {
    const auto poisoned = cu::check(cudaMemsetAsync(memory, 0xA5, bytes, stream));
    if (!poisoned) cu::report_error(poisoned.error());
    upstream_->deallocate(memory, bytes, stream);
  }

 private:
  std::shared_ptr<cu::MemoryResource> upstream_;
};

/// Counts, and poisons what it frees.
inline std::shared_ptr<CountingResource> watched(cu::MemoryKind kind = cu::MemoryKind::device) {
  return std::make_shared<CountingResource>(std::make_shared<PoisoningResource>(kind));
}

/// Gives everything that could be released the chance to be.
inline void try_to_release() { static_cast<void>(cu::collect(30ms)); }

/// Whether `holds()` within 10 seconds of collecting. CUDA tells that a graph is gone only a
/// little afterwards, on a thread of its own. What raw work could be using needs a barrier, which
/// waits for any closed gate, and so comes late.
template <class Predicate>
bool eventually(Predicate holds) {
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (std::chrono::steady_clock::now() < deadline) {
    try_to_release();
    if (holds()) return true;
    if (deadline - std::chrono::steady_clock::now() < 9700ms)
      static_cast<void>(cu::detail::await_raw_work());
    std::this_thread::sleep_for(200us);
  }
  return false;
}

inline bool drains(const CountingResource& resource) {
  return eventually([&] { return resource.live == 0 && resource.live_bytes == 0; });
}

/// Whether the work on `stream` is held up, as by a gate.
inline bool is_held_up(const cu::StreamRef& stream) {
  const auto waited = stream.synchronize(50ms);
  return !waited && waited.error() == cudaErrorTimeout;
}

/// A stream that Culvert can only borrow.
class RawStream {
 public:
  RawStream() { must(cu::check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking))); }
  ~RawStream() { reset(); }
  RawStream(const RawStream&) = delete;
  RawStream& operator=(const RawStream&) = delete;

  [[nodiscard]] cudaStream_t get() const noexcept { return stream_; }
  void reset() noexcept {
    if (stream_ != nullptr) static_cast<void>(cu::check(cudaStreamDestroy(stream_)));
    stream_ = nullptr;
  }

 private:
  cudaStream_t stream_ = nullptr;
};

/// A capture that Culvert did not begin, as a framework makes one.
class RawCapture {
 public:
  explicit RawCapture(cudaStream_t stream) : stream_(stream) {
    must(cu::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal)));
  }
  ~RawCapture() {
    cudaGraph_t graph = nullptr;
    if (stream_ != nullptr && cu::check(cudaStreamEndCapture(stream_, &graph))) {
      cudaGraphDestroy(graph);
    }
  }
  RawCapture(const RawCapture&) = delete;
  RawCapture& operator=(const RawCapture&) = delete;

  /// Ends it and gives a raw executable, for the caller to destroy. The graph is gone by then.
  cudaGraphExec_t instantiate() {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t exec = nullptr;
    must(cu::check(cudaStreamEndCapture(std::exchange(stream_, nullptr), &graph)));
    must(cu::check(cudaGraphInstantiate(&exec, graph, 0)));
    must(cu::check(cudaGraphDestroy(graph)));
    return exec;
  }

 private:
  cudaStream_t stream_;
};

/// Captures `body` and instantiates it. The graph is gone on return.
template <class Body>
cu::GraphExec executable(const cu::Target& stream, Body&& body) {
  return must(must(cu::capture(stream, body)).instantiate());
}

/// Ends the test unless `stream` is out of any capture and runs work.
inline void require_usable(const cu::StreamRef& stream) {
  REQUIRE_FALSE(must(stream.is_capturing()));
  auto probe = must(Ints::zeros(stream, length));
  must(add(stream, 3, probe));
  REQUIRE(must(cu::to_vector(stream, probe)) == all(3));
}

}  // namespace testing

#pragma once

// The two ways to run a program of twins_test.cpp: through Culvert, and as its raw twin. Both have
// the same members.

#include "proof/random_program_parts.hpp"
#include "support/lifetimes.hpp"
#include "support/raw_calls.hpp"

#include <culvert/kernel/enqueue.hpp>

#include <algorithm>
#include <functional>
#include <limits>

namespace testing::twins {

using Body = std::function<void()>;
/// Launches a graph on the stream that it was captured on, and owns it.
using Launcher = std::function<void()>;

inline constexpr unsigned blocks = 32;
inline constexpr unsigned threads = 256;

inline std::shared_ptr<CUstream_st> create_raw_stream() {
  cudaStream_t handle = nullptr;
  must_succeed(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking));
  return {handle, cudaStreamDestroy};
}

inline void wait_by_hand(cudaStream_t later, cudaStream_t earlier) {
  cudaEvent_t event = nullptr;
  must_succeed(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const std::shared_ptr<CUevent_st> owner{event, cudaEventDestroy};
  must_succeed(cudaEventRecord(event, earlier));
  must_succeed(cudaStreamWaitEvent(later, event, 0));
}

inline Launcher capture_by_hand(cudaStream_t stream, const Body& body) {
  RawCapture scope{stream};
  body();
  const std::shared_ptr<CUgraphExec_st> exec{scope.instantiate(), cudaGraphExecDestroy};
  return [exec, stream] { must_succeed(cudaGraphLaunch(exec.get(), stream)); };
}

class ThroughCulvert {
 public:
  using Memory = Ints;
  using Pinned = cu::PinnedBuffer<int>;

  class Stream {
   public:
    explicit Stream(bool borrowed)
        : borrowed_(borrowed ? create_raw_stream() : nullptr),
          stream_(borrowed ? cu::StreamRef{borrowed_.get()}
                           : cu::StreamRef{must(cu::Stream::create())}),
          replays_{cu::Replay{stream_},
                   cu::Replay{stream_, {.raw_calls = cu::RawCalls::enqueued}}} {}

    [[nodiscard]] cudaStream_t native() const { return stream_.native(); }

   private:
    friend ThroughCulvert;
    [[nodiscard]] cu::Target target() const {
      return round_ != nullptr ? cu::Target{*round_} : cu::Target{stream_};
    }

    std::shared_ptr<CUstream_st> borrowed_;
    cu::StreamRef stream_;
    cu::Replay replays_[2];  ///< The first has no promise.
    cu::Recorder* round_ = nullptr;
  };

  ThroughCulvert() {
    must(cu::Device{0}.synchronize());
    must(cu::collect());
    pool_->trim();
    before_ = must(pool_->usage()).reserved;
  }

  static Memory allocate(Stream& on, std::size_t count) {
    return must(Memory::uninitialized(on.target(), count));
  }
  static Pinned allocate_pinned(std::size_t count) { return must(Pinned::uninitialized(count)); }

  template <class Kernel, class... Args>
  static void launch(Stream& on, Kernel kernel, Args&&... arguments) {
    must(cu::launch(on.target(), {blocks, threads}, kernel, arguments...));
  }
  template <class Callable, class... Args>
  static void enqueue(Stream& on, Callable callable, Args&&... arguments) {
    must(cu::enqueue(on.target(), callable, arguments...));
  }
  static void upload(Stream& on, const Pinned& from, Memory& to) {
    must(cu::copy(on.target(), from, to));
  }
  static std::vector<int> read(Stream& on, const Memory& from) {
    return must(cu::to_vector(on.stream_, from));
  }

  static void wait(Stream& later, Stream& earlier) { must(later.stream_.wait(earlier.stream_)); }
  static void synchronize(Stream& stream) { must(stream.stream_.synchronize()); }

  static Launcher capture(Stream& on, bool by_hand, std::size_t /*count*/, const Body& body) {
    if (by_hand) return capture_by_hand(on.native(), body);
    const auto exec = std::make_shared<cu::GraphExec>(executable(on.stream_, body));
    return [exec, &on] { must(exec->launch(on.stream_)); };
  }
  static void round(Stream& on, bool is_promised, const Body& body) {
    must(on.replays_[is_promised ? 1 : 0].run([&](cu::Recorder& recorder) {
      on.round_ = &recorder;
      body();
      on.round_ = nullptr;
    }));
  }

  static void collect(bool blocking) {
    must(blocking ? cu::collect() : allowing(cudaErrorTimeout, cu::collect(0ms)));
  }
  static void trim() { must(trim_pools()); }
  static void run_out_of_memory(Stream& on) { must(be_refused_memory(on.stream_)); }

  [[nodiscard]] std::size_t reserved() const {
    return std::max(must(pool_->usage()).reserved, before_) - before_;
  }

 private:
  std::shared_ptr<cu::PoolResource> pool_ = must(cu::builtin_pool());
  std::size_t before_ = 0;
};

class RawTwin {
 public:
  class Memory {
   public:
    Memory() = default;
    explicit Memory(std::shared_ptr<int> owner, std::size_t count)
        : owner_(std::move(owner)), count_(count) {}

    [[nodiscard]] int* data() const { return owner_.get(); }
    [[nodiscard]] std::size_t size() const { return count_; }

   private:
    std::shared_ptr<int> owner_;
    std::size_t count_ = 0;
  };
  using Pinned = Memory;

  class Stream {
   public:
    explicit Stream(bool /*borrowed*/) {}
    [[nodiscard]] cudaStream_t native() const { return handle_.get(); }

   private:
    std::shared_ptr<CUstream_st> handle_ = create_raw_stream();
  };

  /// Its pool keeps what is freed, as Culvert's does.
  RawTwin() {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    must_succeed(cudaMemPoolCreate(&pool_, &properties));
    std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
    must_succeed(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep));
  }
  ~RawTwin() {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
    cudaMemPoolDestroy(pool_);
  }
  RawTwin(const RawTwin&) = delete;
  RawTwin& operator=(const RawTwin&) = delete;

  Memory allocate(Stream& on, std::size_t count) {
    if (!scratch_.empty()) {
      const auto unused =
          std::ranges::find_if(scratch_, [](const auto& each) { return each.use_count() == 1; });
      REQUIRE(unused != scratch_.end());
      return Memory{*unused, count};
    }
    return Memory{from_pool(on.native(), count), count};
  }
  static Pinned allocate_pinned(std::size_t count) {
    void* memory = nullptr;
    must_succeed(cudaMallocHost(&memory, count * sizeof(int)));
    return Pinned{{static_cast<int*>(memory), cudaFreeHost}, count};
  }

  template <class Kernel, class... Args>
  static void launch(Stream& on, Kernel kernel, const Args&... arguments) {
    must_succeed(launch_raw(on.native(), blocks, threads, kernel, lower(arguments)...));
  }
  template <class Callable, class... Args>
  static void enqueue(Stream& on, Callable callable, const Args&... arguments) {
    must(callable(on.native(), lower(arguments)...));
  }
  static void upload(Stream& on, const Pinned& from, Memory& to) {
    must_succeed(cudaMemcpyAsync(to.data(), from.data(), from.size() * sizeof(int),
                                 cudaMemcpyDefault, on.native()));
  }
  static std::vector<int> read(Stream& on, const Memory& from) {
    std::vector<int> values(from.size());
    must_succeed(cudaMemcpyAsync(values.data(), from.data(), from.size() * sizeof(int),
                                 cudaMemcpyDefault, on.native()));
    synchronize(on);
    return values;
  }

  static void wait(Stream& later, Stream& earlier) {
    wait_by_hand(later.native(), earlier.native());
  }
  static void synchronize(Stream& stream) { must_succeed(cudaStreamSynchronize(stream.native())); }

  /// `body` may have two temporaries of `count` elements at a time. They take turns in two blocks
  /// that the graph owns, as allocation nodes would, which the simulator does not have.
  Launcher capture(Stream& on, bool /*by_hand*/, std::size_t count, const Body& body) {
    scratch_ = {from_pool(on.native(), count), from_pool(on.native(), count)};
    const Launcher launcher = capture_by_hand(on.native(), body);
    return [launcher, kept = std::exchange(scratch_, {})] { launcher(); };
  }
  static void round(Stream& /*on*/, bool /*is_promised*/, const Body& body) { body(); }

  static void collect(bool /*blocking*/) {}
  void trim() { must_succeed(cudaMemPoolTrimTo(pool_, 0)); }
  static void run_out_of_memory(Stream& /*on*/) {}

  [[nodiscard]] std::size_t reserved() const {
    std::uint64_t bytes = 0;
    must_succeed(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &bytes));
    return bytes;
  }

 private:
  static int* lower(const Memory& memory) { return memory.data(); }
  template <class T>
  static T lower(const T& value) {
    return value;
  }

  std::shared_ptr<int> from_pool(cudaStream_t stream, std::size_t count) {
    void* memory = nullptr;
    must_succeed(cudaMallocFromPoolAsync(&memory, count * sizeof(int), pool_, stream));
    return {static_cast<int*>(memory), [stream](int* it) { cudaFreeAsync(it, stream); }};
  }

  cudaMemPool_t pool_ = nullptr;
  std::vector<std::shared_ptr<int>> scratch_;  ///< Only during a capture.
};

}  // namespace testing::twins

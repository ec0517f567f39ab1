#include "support/fresh_thread.hpp"
#include "support/gate.hpp"
#include "support/kernels.hpp"

#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>
#include <culvert/stream/stream.hpp>

using namespace testing;

namespace {

static_assert(!std::is_copy_constructible_v<cu::Stream> && !std::is_copy_assignable_v<cu::Stream>);
static_assert(std::is_nothrow_move_constructible_v<cu::Stream>);
static_assert(std::is_convertible_v<cu::Stream&, cu::StreamRef>);
static_assert(std::is_convertible_v<cudaStream_t, cu::StreamRef>);
static_assert(!std::is_constructible_v<cu::StreamRef, int> &&
              !std::is_constructible_v<cu::StreamRef, std::nullptr_t>);
static_assert(!std::is_constructible_v<cu::Target, int> &&
              !std::is_constructible_v<cu::Target, std::nullptr_t>);

unsigned raw_flags(const cu::StreamRef& stream) {
  unsigned flags = ~0U;
  must(cu::check(cudaStreamGetFlags(stream.native(), &flags)));
  return flags;
}

int count_to_three(const cu::StreamRef& stream) {
  auto buffer = must(cu::Buffer<int>::from(stream, {1}));
  must(cu::launch(stream, {1, 1}, add_to, 1, 2, buffer));
  return must(cu::read_element(stream, buffer));
}

template <class... Args>
void call_driver(const char* name, unsigned version, Args... args) {
  void* address = nullptr;
  must(cu::check(cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault)));
  REQUIRE(address != nullptr);
  REQUIRE(reinterpret_cast<CUresult(CUDAAPI*)(Args...)>(address)(args...) == CUDA_SUCCESS);
}

}  // namespace

TEST_CASE("an empty Stream gives errors, never the default stream", "[stream]") {
  cu::Stream empty;
  const auto refused = [](const auto& result) {
    must_fail(result, cudaErrorInvalidResourceHandle, {"stream is empty", "moved from"});
  };
  refused(empty.synchronize());
  refused(empty.synchronize(1ms));
  refused(empty.is_complete());
  refused(empty.device());
  refused(empty.flags());
  refused(empty.priority());
  refused(empty.wait(empty));
  refused(empty.share().synchronize());
  refused(cu::StreamRef{empty}.synchronize());
  refused(cu::launch(empty, {1, 1}, do_nothing));
  refused(empty.release());
}

TEST_CASE("a null handle means the default stream of the calling file", "[stream]") {
  CHECK(cu::StreamRef{cudaStream_t{}} == cu::StreamRef::legacy());
  CHECK(cu::StreamRef::legacy().native() == cudaStreamLegacy);
  CHECK(cu::StreamRef::per_thread().native() == cudaStreamPerThread);
}

TEST_CASE("default streams cannot be adopted, and unknown flags are refused", "[stream]") {
  for (cudaStream_t stream : {cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread}) {
    must_fail(cu::Stream::adopt(stream), cudaErrorInvalidValue, {"default stream", "StreamRef"});
  }
  must_fail(cu::Stream::with_flags(6), cudaErrorInvalidValue, {"flags 6"});
}

TEST_CASE("a Stream is non-blocking unless asked otherwise", "[stream][gpu]") {
  require_gpu();
  const auto expect = [](const cu::Stream& stream, unsigned flags) {
    CHECK(must(stream.flags()) == flags);
    CHECK(raw_flags(stream) == flags);
    CHECK(must(stream.device()) == must(cu::Device::current()));
  };
  expect(must(cu::Stream::create()), cudaStreamNonBlocking);
  expect(must(cu::Stream::create({.blocking = true})), cudaStreamDefault);
  expect(must(cu::Stream::with_flags(cudaStreamDefault)), cudaStreamDefault);
  expect(must(cu::Stream::with_flags(cudaStreamNonBlocking)), cudaStreamNonBlocking);
}

TEST_CASE("a Stream has the priority asked for, if the device has it", "[stream][gpu]") {
  require_gpu();
  const cu::PriorityRange range = must(must(cu::Device::current()).priority_range());
  const auto stream = must(cu::Stream::create({.priority = range.highest}));
  CHECK(must(stream.priority()) == range.highest);
  CHECK(must(cu::StreamRef{stream.native()}.priority()) == range.highest);
  for (const int outside : {range.highest - 1, range.lowest + 1}) {
    must_fail(cu::Stream::create({.priority = outside}), cudaErrorInvalidValue,
              {"priority " + std::to_string(outside), cu::to_string(range)});
  }
}

TEST_CASE("a Stream adopts and releases a raw handle", "[stream][gpu]") {
  require_gpu();
  cudaStream_t raw = nullptr;
  must(cu::check(cudaStreamCreateWithPriority(&raw, cudaStreamNonBlocking, -1)));
  auto stream = must(cu::Stream::adopt(raw));
  CHECK(stream.native() == raw);
  CHECK(must(stream.flags()) == cudaStreamNonBlocking);
  CHECK(must(stream.priority()) == -1);
  CHECK(count_to_three(stream) == 3);
  {
    const cu::Stream second = stream.share();
    must_fail(stream.release(), cudaErrorIllegalState, {"shared"});
  }
  CHECK(must(stream.release()) == raw);
  must_fail(stream.synchronize(), cudaErrorInvalidResourceHandle);
  must(cu::collect());
  CHECK(count_to_three(raw) == 3);
  must(cu::check(cudaStreamDestroy(raw)));
}

TEST_CASE("a share or a reference outlives the first owner of a stream", "[stream][gpu]") {
  require_gpu();
  auto first = must(cu::Stream::create());
  cu::Stream shared = first.share();
  const cu::StreamRef reference = first;
  CHECK(shared == reference);
  cu::Stream moved = std::move(first);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  must_fail(first.synchronize(), cudaErrorInvalidResourceHandle);
  moved = {};
  CHECK(count_to_three(shared) == 3);
  shared = {};
  CHECK(count_to_three(reference) == 3);
}

TEST_CASE("a stream's timeout expires while it is busy, and the work stays",
          "[stream][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto buffer = must(cu::Buffer<int>::zeros(stream, 1));
  Gate gate{stream};
  must(cu::launch(stream, {1, 1}, add_to, 1, 5, buffer));
  CHECK_FALSE(must(stream.is_complete()));
  must_fail(stream.synchronize(0ms), cudaErrorTimeout);
  must_fail(stream.synchronize(-1ms), cudaErrorTimeout);
  const auto start = std::chrono::steady_clock::now();
  must_fail(stream.synchronize(20ms), cudaErrorTimeout, {"20 ms"});
  CHECK(std::chrono::steady_clock::now() - start >= 20ms);
  gate.open();
  must(stream.synchronize(std::chrono::nanoseconds::max()));
  must(stream.synchronize(0ms));
  CHECK(must(stream.is_complete()));
  CHECK(must(cu::read_element(stream, buffer)) == 5);
}

TEST_CASE("a stream waits for another's work so far, and the host does not",
          "[stream][gpu][gate]") {
  require_gpu();
  const auto first = must(cu::Stream::create());
  const auto second = must(cu::Stream::create());
  auto buffer = must(cu::Buffer<int>::zeros(first, 1));
  Gate later;
  Gate earlier{first};
  must(cu::launch(first, {1, 1}, set_all, 1, 4, buffer));
  must(second.wait(first));
  must(cu::launch(second, {1, 1}, scale, 1, 10, 2, buffer, buffer));
  must_fail(second.synchronize(10ms), cudaErrorTimeout);
  earlier.open();
  CHECK(must(cu::read_element(second, buffer)) == 42);

  must(second.wait(first));
  later.hold(first);
  must(second.synchronize(5s));
}

TEST_CASE("a StreamRef works on both default streams", "[stream][gpu][gate]") {
  require_gpu();
  for (const cu::StreamRef& stream : {cu::StreamRef::legacy(), cu::StreamRef::per_thread()}) {
    CHECK(count_to_three(stream) == 3);
    CHECK(must(stream.device()) == must(cu::Device::current()));
    CHECK(must(stream.flags()) == raw_flags(stream));
    CHECK(must(stream.priority()) == 0);
    Gate gate{stream};
    CHECK_FALSE(must(stream.is_complete()));
    gate.open();
    must(stream.synchronize());
  }
}

TEST_CASE("the per-thread stream is another one on each thread", "[stream][gpu][gate]") {
  require_gpu();
  const cu::StreamRef stream = cu::StreamRef::per_thread();
  on_fresh_thread([&] { return stream.synchronize(); });
  const Gate gate{stream};
  on_fresh_thread([&] { return stream.synchronize(5s); });
  CHECK_FALSE(must(stream.is_complete()));
}

TEST_CASE("a StreamRef borrows a stream of another context", "[.isolated][stream][gpu]") {
  require_gpu();
  const HandlerLog log;
  const auto ours = must(cu::Stream::create());
  CUcontext primary = current_context();
  CUcontext foreign = nullptr;
  cudaStream_t raw = nullptr;
  call_driver("cuCtxCreate", 3020, &foreign, 0U, CUdevice{0});
  call_driver("cuStreamCreate", 2000, &raw, unsigned{CU_STREAM_NON_BLOCKING});
  call_driver("cuCtxSetCurrent", 4000, primary);

  const cu::StreamRef stream = raw;
  CHECK(must(stream.device()) == cu::Device{0});
  CHECK(must(stream.flags()) == cudaStreamNonBlocking);
  CHECK(count_to_three(stream) == 3);
  must(ours.wait(stream));
  must(stream.wait(ours));
  must(stream.synchronize());
  CHECK(current_context() == primary);

  must(cu::collect());
  call_driver("cuCtxDestroy", 4000, foreign);
  must(cu::collect());
  CHECK(count_to_three(ours) == 3);
  CHECK(HandlerLog::messages().empty());
}

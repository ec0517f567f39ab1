// Each of the simulator's checks fires on the mistake that it is for, and not on the mended
// program.

#include "simulator/simulator.hpp"

#include "support/driver_probe.hpp"
#include "support/gate.hpp"
#include "support/lifetimes.hpp"

#include <culvert/stream/launch_host.hpp>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace testing;
using Catch::Matchers::ContainsSubstring;

namespace {

void ok(CUresult status, cu::Location where = cu::Location::current()) {
  must(cu::check(status), where);
}

/// Two streams, an event and a pool, for calls straight to the driver.
struct Bench {
  Bench() { ok(api.EventCreate(&event, 0)); }
  ~Bench() {
    api.CtxSynchronize();
    api.EventDestroy(event);
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;

  CUdeviceptr allocate(CUstream stream, std::size_t bytes = 64) const {
    CUdeviceptr memory = 0;
    ok(api.MemAllocFromPoolAsync(&memory, bytes, pool->native(), stream));
    return memory;
  }
  CUresult write(CUdeviceptr memory, CUstream stream) const {
    return api.MemsetD8Async(memory, 1, 64, stream);
  }
  void order(CUstream first, CUstream then) const {
    ok(api.EventRecord(event, first));
    ok(api.StreamWaitEvent(then, event, 0));
  }
  CUresult end_capture() const {
    CUgraph graph = nullptr;
    const CUresult status = api.StreamEndCapture(a, &graph);
    if (graph != nullptr) api.GraphDestroy(graph);
    return status;
  }

  const cu::detail::Driver& api = cu::detail::driver();
  simulator::Violations violations;
  RawStream first_stream, second_stream;
  CUstream a = first_stream.get();
  CUstream b = second_stream.get();
  CUevent event = nullptr;
  std::shared_ptr<cu::PoolResource> pool = must(cu::PoolResource::create());
};

}  // namespace

TEST_CASE_METHOD(Bench, "a free must follow each use, however long ago that ran", "[simulated]") {
  const CUdeviceptr memory = allocate(a);
  order(a, b);
  ok(write(memory, b));
  std::this_thread::sleep_for(5ms);
  const int way = GENERATE(0, 1, 2, 3);
  if (way == 1) order(b, a);
  if (way == 2) ok(api.StreamSynchronize(b));
  while (way == 3 && api.StreamQuery(b) != CUDA_SUCCESS) std::this_thread::yield();
  api.MemFreeAsync(memory, a);
  CHECK(contains(violations.take(), "use after free") == (way == 0));
}

TEST_CASE_METHOD(Bench, "a callback may destroy owners, but not call the driver", "[simulated]") {
  const bool calls_driver = GENERATE(false, true);
  must(cu::launch_host(a, [&, owner = must(cu::Buffer<int>::zeros(a, 64))]() mutable {
    owner = {};
    if (calls_driver) api.StreamQuery(b);
  }));
  ok(api.StreamSynchronize(a));
  CHECK(contains(violations.take(), "callback calls the driver") == calls_driver);
}

TEST_CASE_METHOD(Bench, "memory may be used only between its allocation and its one free",
                 "[simulated]") {
  const CUdeviceptr memory = allocate(a);
  write(memory, b);
  CHECK_THAT(violations.take(), ContainsSubstring("use before allocation"));
  write(memory + 1, a);
  CHECK_THAT(violations.take(), ContainsSubstring("past the end"));
  ok(api.MemFreeAsync(memory, a));
  write(memory, a);
  CHECK_THAT(violations.take(), ContainsSubstring("use after free"));
  api.MemFreeAsync(memory, a);
  CHECK_THAT(violations.take(), ContainsSubstring("double free"));
}

TEST_CASE_METHOD(Bench, "a pool may end only after the host has waited for its frees",
                 "[simulated]") {
  ok(api.MemFreeAsync(allocate(a), a));
  const bool waits = GENERATE(false, true);
  if (waits) ok(api.StreamSynchronize(a));
  pool.reset();
  destroy_spare_pools();
  CHECK(contains(violations.take(), "frees that were not waited for") == !waits);
}

TEST_CASE_METHOD(Bench, "unordered writes of the same bytes are a race", "[simulated]") {
  const CUdeviceptr memory = allocate(a, 128);
  order(a, b);
  ok(write(memory, a));
  ok(write(memory + 64, b));
  write(memory + 32, b);
  CHECK_THAT(violations.take(), ContainsSubstring("data race"));
  order(b, a);
  ok(api.MemFreeAsync(memory, a));
}

TEST_CASE_METHOD(Bench, "a full pool reuses a block only where its free comes first",
                 "[simulated]") {
  const std::size_t most = must(cu::Device{0}.memory()).free;
  Gate gate{a};
  const CUdeviceptr memory = allocate(a, most);
  ok(api.MemFreeAsync(memory, a));
  CUdeviceptr other = 0;
  CHECK(api.MemAllocFromPoolAsync(&other, most, pool->native(), b) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(allocate(a, most) == memory);
  ok(api.MemFreeAsync(memory, a));
}

TEST_CASE_METHOD(Bench, "a gate holds up its stream and those that wait for it", "[simulated]") {
  Gate gate{a};
  ok(api.EventRecord(event, b));
  ok(api.StreamSynchronize(b));
  order(a, b);
  CHECK(is_held_up(b));
  gate.open();
  ok(api.StreamSynchronize(b));
}

TEST_CASE_METHOD(Bench, "destroyed handles, leaks and missing functions are named", "[simulated]") {
  second_stream.reset();
  api.StreamQuery(b);
  CHECK_THAT(violations.take(), ContainsSubstring("cuStreamQuery: use of a destroyed"));
  const CUdeviceptr memory = allocate(a);
  simulator::check_leaks();
  CHECK_THAT(violations.take(), ContainsSubstring("leaked allocations: 1"));
  ok(api.MemFreeAsync(memory, a));
  api.IpcCloseMemHandle(memory);
  CHECK_THAT(violations.take(), ContainsSubstring("cuIpcCloseMemHandle: this function is not"));
}

TEST_CASE_METHOD(Bench, "only its own thread may name a claimed stream", "[simulated]") {
  const auto query_elsewhere = [&] { std::thread{[&] { api.StreamQuery(a); }}.join(); };
  simulator::claim(a);
  ok(api.StreamQuery(a));
  query_elsewhere();
  CHECK_THAT(violations.take(), ContainsSubstring("belongs to another thread"));
  simulator::unclaim(a);
  query_elsewhere();
  CHECK(violations.take().empty());
}

TEST_CASE_METHOD(Bench, "a call may not overlap with a change of its stream's capture",
                 "[simulated]") {
  const int call = GENERATE(0, 1, 2);
  std::jthread neighbour{[&](const std::stop_token& stop) {
    CUstreamCaptureStatus status{};
    while (!stop.stop_requested()) {
      call == 2 ? cudaDeviceSynchronize()
                : cudaError_t(api.StreamIsCapturing(call ? b : a, &status));
    }
  }};
  std::string found;
  for (int round = 0; round < 10000 && found.empty(); ++round) {
    api.StreamBeginCapture(a, CU_STREAM_CAPTURE_MODE_RELAXED);
    api.EventRecord(event, a);
    api.StreamWaitEvent(b, event, 0);
    end_capture();
    found = violations.take();
  }
  neighbour = {};
  end_capture();
  static_cast<void>(violations.take());
  CHECK_THAT(found, ContainsSubstring("overlaps with another thread's"));
}

TEST_CASE_METHOD(Bench, "a capture is ruined by what ruins a real one", "[simulated]") {
  const auto after = [&](CUstreamCaptureMode mode, const auto& call) {
    ok(api.StreamBeginCapture(a, mode));
    call();
    return end_capture();
  };
  constexpr auto global = CU_STREAM_CAPTURE_MODE_GLOBAL;
  constexpr auto relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
  constexpr auto ruined = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  const auto wait_elsewhere = [&] { std::thread{[&] { api.StreamSynchronize(b); }}.join(); };
  CHECK(after(global, wait_elsewhere) == ruined);
  CHECK(after(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, wait_elsewhere) == CUDA_SUCCESS);
  CHECK(after(relaxed, [&] { api.StreamQuery(b); }) == CUDA_SUCCESS);
  CHECK(after(relaxed, [&] { api.StreamQuery(a); }) == ruined);
  CHECK(after(relaxed, [&] { api.CtxSynchronize(); }) == ruined);
  ok(api.EventRecord(event, b));
  CHECK(after(relaxed, [&] { api.StreamWaitEvent(a, event, 0); }) == ruined);

  const auto fork = [&] {
    order(a, b);
    ok(api.LaunchHostFunc(b, [](void*) {}, nullptr));
  };
  CHECK(after(global, fork) == CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  CHECK(after(global, [&] { fork(), order(b, a); }) == CUDA_SUCCESS);
}

TEST_CASE("a graph from a raw capture keeps its buffer until its launch is done", "[simulated]") {
  const RawStream stream;
  const auto memory = watched();
  auto out = must(Ints::zeros(stream.get(), length));
  auto in = must(Ints::from(stream.get(), all(7), memory));
  RawCapture capture{stream.get()};
  must(assign(stream.get(), in, out));
  cudaGraphExec_t exec = capture.instantiate();
  Gate gate{stream.get()};
  must(cu::check(cudaGraphLaunch(exec, stream.get())));
  must(cu::check(cudaGraphExecDestroy(exec)));
  in = {};
  try_to_release();
  CHECK(memory->live == 1);
  gate.open();
  CHECK(must(cu::to_vector(stream.get(), out)) == all(7));
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Bench, "a plain free in relaxed mode waits for all streams, and spares a capture",
                 "[simulated]") {
  const CUdeviceptr memory = allocate(b);
  RawStream ended;
  order(b, ended.get());
  must(cu::launch(ended.get(), {1, 1}, lag, 5000));
  ok(write(memory, ended.get()));
  ended.reset();

  ok(api.StreamBeginCapture(a, CU_STREAM_CAPTURE_MODE_GLOBAL));
  {
    const cu::detail::RelaxedScope relaxed;
    CUdeviceptr small = 0;
    ok(api.MemAlloc(&small, 256));
    ok(api.MemFree(small));
  }
  CHECK(*static_cast<const char*>(cu::detail::to_pointer(memory)) == 1);
  CHECK(end_capture() == CUDA_SUCCESS);
  ok(api.MemFreeAsync(memory, b));
  CHECK(violations.take().empty());
}

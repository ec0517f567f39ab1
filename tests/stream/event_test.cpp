#include "support/gate.hpp"
#include "support/kernels.hpp"
#include "support/testing.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/kernel/launch.hpp>
#include <culvert/stream/stream.hpp>

#include <atomic>
#include <thread>

using namespace testing;

static_assert(!std::is_copy_constructible_v<cu::Event> &&
              std::is_nothrow_move_constructible_v<cu::Event>);
static_assert(!std::is_constructible_v<cu::EventRef, std::nullptr_t>);

TEST_CASE("an empty Event and impossible options give errors", "[event]") {
  cu::Event empty;
  const auto refused = [](const auto& result) {
    must_fail(result, cudaErrorInvalidResourceHandle, {"event is empty"});
  };
  refused(empty.synchronize());
  refused(empty.synchronize(1ms));
  refused(empty.is_complete());
  refused(empty.elapsed_since(empty));
  refused(empty.device());
  refused(empty.release());
  must_fail(cu::Event::adopt(nullptr), cudaErrorInvalidValue, {"null"});
  must_fail(cu::Event::create({.timing = true, .interprocess = true}), cudaErrorInvalidValue,
            {"interprocess", "timing"});
}

TEST_CASE("an Event tells its device, unless Culvert did not make it", "[event][gpu]") {
  require_gpu();
  const auto event = must(cu::Event::create());
  CHECK(must(event.device()) == cu::Device{0});
  must_fail(cu::EventRef{event.native()}.device(), cudaErrorNotSupported, {"raw event"});
}

TEST_CASE("an Event is complete until recorded, and again once its work is", "[event][gpu][gate]") {
  require_gpu();
  const auto owned = must(cu::Stream::create());
  const auto waiter = must(cu::Stream::create());
  for (const cu::StreamRef& stream : {cu::StreamRef{owned}, cu::StreamRef{owned.native()},
                                      cu::StreamRef::legacy(), cu::StreamRef::per_thread()}) {
    for (const bool sleeps : {false, true}) {
      const auto event = must(cu::Event::create({.blocking_sync = sleeps}));
      CHECK(must(event.is_complete()));
      must(event.synchronize());
      Gate gate{stream};
      must(event.record(stream));
      must(waiter.wait(event));
      CHECK_FALSE(must(event.is_complete()));
      must_fail(event.synchronize(2ms), cudaErrorTimeout, {"2 ms"});
      CHECK_FALSE(must(waiter.is_complete()));
      gate.open();
      must(event.synchronize());
      CHECK(must(event.is_complete()));
      must(event.synchronize(0ms));
      must(waiter.synchronize(5s));
    }
  }
}

TEST_CASE("record_and_wait returns only when the stream's work is done", "[event][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto event = must(cu::Event::create());
  Gate gate{stream};
  std::atomic<bool> opened{false};
  const std::jthread opener{[&] {
    while (event.is_complete().value_or(false) && !opened) std::this_thread::yield();
    opened = true;
    gate.open();
  }};
  const auto outcome = event.record_and_wait(stream);
  CHECK(opened.exchange(true));
  must(outcome);
}

TEST_CASE("elapsed time is CUDA's, and says what it needs", "[event][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto start = must(cu::Event::create({.timing = true}));
  const auto stop = must(cu::Event::create({.timing = true}));
  const auto untimed = must(cu::Event::create());
  must_fail(stop.elapsed_since(start), cudaErrorInvalidResourceHandle, {"recorded"});

  must(start.record_and_wait(stream));
  Gate gate{stream};
  must(stop.record(stream));
  must_fail(stop.elapsed_since(start), cudaErrorNotReady, {"synchronize first"});
  must_fail(stop.synchronize(10ms), cudaErrorTimeout);
  gate.open();
  must(untimed.record_and_wait(stream));

  float raw = 0;
  must(cu::check(cudaEventElapsedTime(&raw, start.native(), stop.native())));
  CHECK(must(stop.elapsed_since(start)).count() == raw);
  CHECK(must(stop.elapsed_since(start)) > 9ms);
  must_fail(untimed.elapsed_since(start), cudaErrorInvalidResourceHandle, {".timing = true"});
}

TEST_CASE("external records time the work inside a graph", "[event][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto start = must(cu::Event::create({.timing = true}));
  const auto stop = must(cu::Event::create({.timing = true}));
  must(start.record(stream, cu::InCapture::external));  // Outside a capture it is a plain record.
  Gate gate;
  const auto graph = must(cu::capture(stream, [&] {
    must(start.record(stream, cu::InCapture::external));
    gate.hold(stream);
    must(stop.record(stream, cu::InCapture::external));
  }));
  auto exec = must(graph.instantiate());
  must(exec.launch(stream));
  must(start.synchronize());
  must_fail(stop.synchronize(10ms), cudaErrorTimeout);
  gate.open();
  must(stop.synchronize());
  CHECK(must(stop.elapsed_since(start)) > 5ms);
}

TEST_CASE("an Event adopts, shares and releases a raw handle", "[event][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  cudaEvent_t raw = nullptr;
  must(cu::check(cudaEventCreate(&raw)));
  auto event = must(cu::Event::adopt(raw));
  CHECK(event.native() == raw);
  {
    const cu::Event second = event.share();
    CHECK(second == event);
    must(second.record_and_wait(stream));
    must_fail(event.release(), cudaErrorIllegalState, {"shared"});
  }
  CHECK(must(event.release()) == raw);
  must_fail(event.record(stream), cudaErrorInvalidResourceHandle, {"event is empty"});
  must_fail(stream.wait(event), cudaErrorInvalidResourceHandle, {"event is empty"});
  must(cu::EventRef{raw}.record_and_wait(stream));
  must(cu::check(cudaEventDestroy(raw)));
}

TEST_CASE("threads share one Event", "[event][gpu]") {
  require_gpu();
  const auto event = must(cu::Event::create());
  const auto work = [&]() -> cu::Result<void> {
    CULVERT_ASSIGN(const auto stream, cu::Stream::create());
    for (int round = 0; round < 50; ++round) {
      const cu::Event own = event.share();
      CULVERT_TRY(cu::launch(stream, {1, 1}, do_nothing));
      CULVERT_TRY(own.record(stream));
      CULVERT_TRY(stream.wait(event));
      CULVERT_TRY(event.is_complete());
    }
    return event.synchronize(20s);
  };
  std::vector<cu::Result<void>> outcomes(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(outcomes.size());
    for (auto& outcome : outcomes) threads.emplace_back([&] { outcome = work(); });
  }
  for (const auto& outcome : outcomes) must(outcome);
}

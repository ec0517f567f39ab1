#include "support/gate.hpp"
#include "support/kernels.hpp"
#include "support/testing.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/stream/launch_host.hpp>

#include <atomic>
#include <memory>
#include <stdexcept>

using namespace testing;

namespace {

struct Tally {
  std::atomic<int> runs{0};
  std::atomic<int> ends{0};
};

/// A move-only callable of either form that counts its runs and its destruction.
auto tallied(Tally& tally) {
  const auto end = [](Tally* ended) { ++ended->ends; };
  return [held = std::unique_ptr<Tally, decltype(end)>{&tally}](auto&&... /*status*/) {
    ++held->runs;
  };
}

std::atomic<int> plain_calls{0};
void plain_function() { ++plain_calls; }

}  // namespace

TEST_CASE("a callable that cannot be enqueued is destroyed once and never runs", "[launch_host]") {
  Tally tally;
  must_fail(cu::launch_host(cu::Stream{}, tallied(tally)), cudaErrorInvalidResourceHandle);
  must_fail(cu::launch_host_with_status(cu::Stream{}, tallied(tally)),
            cudaErrorInvalidResourceHandle);
  CHECK(tally.runs == 0);
  CHECK(tally.ends == 2);
}

TEST_CASE("host callables of every form run in stream order", "[launch_host][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto number = must(cu::PinnedBuffer<int>::zeros(1));
  plain_calls = 0;
  Gate gate{stream};
  must(cu::launch(stream, {1, 1}, set_all, 1, 1, number));
  must(cu::launch_host(stream, [&, digit = 1]() mutable { number[0] = number[0] * 10 + ++digit; }));
  must(cu::launch(stream, {1, 1}, scale, 1, 10, 3, number, number));
  must(cu::launch_host_with_status(stream, [&](const cu::Result<void>& status) {
    number[0] = status ? number[0] * 10 + 4 : 0;
  }));
  must(cu::launch_host(stream, plain_function));
  CHECK(plain_calls == 0);
  gate.open();
  must(stream.synchronize());
  CHECK(number[0] == 1234);
  CHECK(plain_calls == 1);
}

TEST_CASE("a closure is destroyed once, after it ran", "[launch_host][gpu][gate]") {
  require_gpu();
  const auto owned = must(cu::Stream::create());
  for (const cu::StreamRef& stream :
       {cu::StreamRef{owned}, cu::StreamRef{owned.native()}, cu::StreamRef::per_thread()}) {
    Tally tally;
    Gate gate{stream};
    must(cu::launch_host(stream, tallied(tally)));
    must(cu::launch_host_with_status(stream, tallied(tally)));
    must_fail(stream.synchronize(2ms), cudaErrorTimeout);
    CHECK(tally.ends == 0);
    gate.open();
    must(stream.synchronize());
    must(cu::collect());
    CHECK(tally.runs == 2);
    CHECK(tally.ends == 2);
  }
}

TEST_CASE("a callable runs though its Stream is gone, and may own objects",
          "[launch_host][gpu][gate]") {
  require_gpu();
  const HandlerLog log;
  Tally tally;
  Gate gate;
  {
    const auto stream = must(cu::Stream::create());
    auto buffer = must(cu::Buffer<int>::zeros(stream, 4));
    auto dropped = must(cu::Event::create());
    gate.hold(stream);
    must(cu::launch_host(stream, [count = tallied(tally), own = stream.share(),
                                  kept = std::move(buffer), event = std::move(dropped)]() mutable {
      event = {};
      count();
    }));
  }
  CHECK(tally.runs == 0);
  gate.open();
  must(cu::collect(20s));
  CHECK(tally.runs == 1);
  CHECK(tally.ends == 1);
  CHECK(HandlerLog::messages().empty());
}

TEST_CASE("what leaves a callable goes to the handler", "[launch_host][gpu]") {
  require_gpu();
  const HandlerLog log;
  const auto stream = must(cu::Stream::create());
  must(cu::launch_host(stream, [] { throw std::runtime_error{"first"}; }));
  must(cu::launch_host_with_status(stream, [](const cu::Result<void>&) { throw 2; }));
  must(cu::launch_host(stream,
                       []() -> cu::Result<void> { return cu::Error{cudaErrorUnknown, "third"}; }));
  must(stream.synchronize());
  const auto messages = HandlerLog::messages();
  REQUIRE(messages.size() == 3);
  CHECK(contains(messages[0], "exception: first"));
  CHECK(contains(messages[0], "launch_host_test.cpp"));
  CHECK(contains(messages[1], "no std::exception"));
  CHECK(contains(messages[2], "third failed"));
}

TEST_CASE("a Culvert call inside a callable says why it is refused", "[launch_host][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto other = must(cu::Stream::create());
  const auto event = must(cu::Event::create());
  std::vector<cu::Result<void>> outcomes;
  const auto note = [&](const auto& result) {
    outcomes.push_back(result.transform([](const auto&... /*value*/) {}));
  };
  must(cu::launch_host(stream, [&] {
    note(other.synchronize());
    note(cu::StreamRef::per_thread().is_complete());
    note(event.record(other));
    note(event.synchronize());
    note(cu::Stream::create());
    note(cu::Device{0}.synchronize());
    note(cu::Buffer<int>::zeros(other, 1));
    note(cu::PinnedBuffer<int>::zeros(1));
    note(cu::launch(other, {1, 1}, do_nothing));
    note(cu::launch_host(other, [] {}));
    note(cu::collect());
  }));
  must(stream.synchronize(20s));
  REQUIRE(outcomes.size() == 11);
  for (const auto& outcome : outcomes) must_fail(outcome, cudaErrorNotPermitted, {"host callback"});
}

TEST_CASE("a captured callable runs at each launch and ends with the graph", "[launch_host][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  Tally tally;
  {
    auto graph = must(cu::capture(stream, [&] { return cu::launch_host(stream, tallied(tally)); }));
    auto exec = must(graph.instantiate());
    graph = {};
    must(cu::collect());
    for (int i = 0; i < 3; ++i) must(exec.launch(stream));
    must(stream.synchronize());
    CHECK(tally.runs == 3);
    CHECK(tally.ends == 0);
  }
  must(cu::collect());
  CHECK(tally.ends == 1);
}

TEST_CASE("the form with a status is refused in a capture", "[launch_host][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  Tally tally;
  must_fail(
      cu::capture(stream, [&] { return cu::launch_host_with_status(stream, tallied(tally)); }),
      cudaErrorStreamCaptureUnsupported, {"use launch_host"});
  must(stream.synchronize());
  CHECK(tally.runs == 0);
  CHECK(tally.ends == 1);
}

TEST_CASE("after a fault only the form with a status runs, and both closures end",
          "[.isolated][launch_host][gpu][gate][fault]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  static Tally skipped;
  static Tally told;
  static std::atomic<cudaError_t> code{cudaSuccess};
  Gate gate{stream};
  must(cu::launch(stream, {1, 1}, fault));
  must(cu::launch_host(stream, tallied(skipped)));
  must(cu::launch_host_with_status(stream, [count = tallied(told)](const cu::Result<void>& status) {
    if (!status) code = status.error().code();
    count();
  }));
  gate.open();
  must_fail(stream.synchronize(), cudaErrorIllegalAddress);
  for (const cu::detail::Deadline limit{10s}; told.ends == 0 && limit.pause();) must(cu::collect());
  must(cu::collect());
  CHECK(cu::Error{code, "earlier work"}.is_sticky());
  CHECK((told.runs == 1 && told.ends == 1));
  CHECK((skipped.runs == 0 && skipped.ends == 1));
}

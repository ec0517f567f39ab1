#include "support/lifetimes.hpp"

#include <culvert/stream/launch_host.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <stdexcept>
#include <thread>

using namespace testing;

namespace {

struct Scene {
  cu::Stream stream = (require_gpu(), must(cu::Stream::create()));
  cu::Stream other = must(cu::Stream::create());
  Ints x = must(Ints::zeros(stream, length));
  Ints y = must(Ints::zeros(stream, length));

  std::vector<int> run(const cu::Graph& graph) const {
    must(must(graph.instantiate()).launch(stream));
    return must(cu::to_vector(stream, x));
  }
  cu::Result<void> launch_too_large(const cu::Target& target) {
    return cu::launch(target, {1, 2048}, add_to, length, 1, x);
  }
};

}  // namespace

TEST_CASE_METHOD(Scene, "captured work runs at each launch and not before, in every mode",
                 "[capture][gpu]") {
  const auto mode =
      GENERATE(cu::CaptureMode::global, cu::CaptureMode::this_thread, cu::CaptureMode::relaxed);
  CHECK_FALSE(must(stream.is_capturing()));
  auto scope = must(cu::Capture::begin(stream, mode));
  CHECK(must(stream.is_capturing()));
  CHECK_FALSE(must(other.is_capturing()));
  must(add(stream, 2, x));
  const auto graph = must(scope.end());
  CHECK_FALSE(must(stream.is_capturing()));
  CHECK(must(cu::to_vector(stream, x)) == all(0));
  CHECK(run(graph) == all(2));
  CHECK(run(graph) == all(4));
}

TEST_CASE_METHOD(Scene, "a capture's mode decides which threads may make unsafe raw calls",
                 "[capture][gpu][threads]") {
  const auto mode =
      GENERATE(cu::CaptureMode::global, cu::CaptureMode::this_thread, cu::CaptureMode::relaxed);
  const bool elsewhere = GENERATE(false, true);
  void* memory = nullptr;
  bool allocated = false;
  const auto allocate = [&] { allocated = cu::check(cudaMalloc(&memory, 256)).has_value(); };
  const auto graph =
      cu::capture(stream, [&] { elsewhere ? std::thread{allocate}.join() : allocate(); }, mode);
  const bool allowed =
      mode == cu::CaptureMode::relaxed || (mode == cu::CaptureMode::this_thread && elsewhere);
  CAPTURE(mode, elsewhere);
  CHECK(allocated == allowed);
  CHECK(graph.has_value() == allowed);
  if (allocated) must(cu::check(cudaFree(memory)));
}

TEST_CASE_METHOD(Scene, "borrowed and per-thread streams can be captured", "[capture][gpu]") {
  const RawStream raw;
  const cu::StreamRef borrowed = GENERATE(false, true) ? raw.get() : cudaStreamPerThread;
  CHECK(run(must(cu::capture(borrowed, [&] { return add(borrowed, 5, x); }))) == all(5));
  require_usable(borrowed);
}

TEST_CASE_METHOD(Scene, "a capture that cannot begin says why", "[capture][gpu]") {
  must_fail(cu::Capture::begin(cu::StreamRef::legacy()), cudaErrorStreamCaptureUnsupported,
            {"legacy"});
  must_fail(cu::Capture::begin(cu::Stream{}), cudaErrorInvalidResourceHandle, {"empty"});
  auto scope = must(cu::Capture::begin(stream));
  must_fail(cu::Capture::begin(stream), cudaErrorIllegalState, {"already"});
  must(add(stream, 1, x));
  CHECK(run(must(scope.end())) == all(1));
  must_fail(scope.end(), cudaErrorIllegalState, {"has ended"});
}

TEST_CASE_METHOD(Scene, "a capture that is left early discards its work", "[capture][gpu]") {
  const auto memory = watched();
  const auto work = [&] {
    auto scratch = must(Ints::zeros(stream, length, memory));
    must(add(stream, 1, scratch));
    must(add(stream, 1, x));
  };
  SECTION("by an early return") {
    const auto scope = must(cu::Capture::begin(stream));
    work();
  }
  SECTION("by an error") {
    const auto body = [&]() -> cu::Result<void> {
      work();
      return cu::Error{cudaErrorInvalidValue, "my step", "no input"};
    };
    must_fail(cu::capture(stream, body), cudaErrorInvalidValue, {"my step", "no input"});
  }
  SECTION("by an exception") {
    const auto body = [&] {
      work();
      throw std::runtime_error{"thrown"};
    };
    CHECK_THROWS_AS(cu::capture(stream, body), std::runtime_error);
  }
  require_usable(stream);
  CHECK(must(cu::to_vector(stream, x)) == all(0));
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Scene, "an ignored failure fails the capture, which names the first",
                 "[capture][gpu]") {
  auto scope = must(cu::Capture::begin(stream));
  must(add(stream, 1, x));
  std::vector<int> host(length);
  const auto fail_first = [&]() -> cu::Result<void> {
    Ints empty;
    switch (GENERATE(0, 1, 2, 3, 4, 5)) {
      case 0: return launch_too_large(stream);
      case 1: return add(stream, 1, empty);
      case 2: return cu::copy(stream, x, host);
      case 3: return cu::copy(stream, x, must(y.subspan(0, 3)));
      case 4: return cu::Event{}.record(stream);
      default: must(other.wait(stream)); return launch_too_large(other);
    }
  };
  const auto first = fail_first();
  REQUIRE_FALSE(first);
  CHECK_FALSE(cu::launch(stream, {0, 1}, do_nothing));
  must(add(stream, 1, x));
  must_fail(scope.end(), first.error().code(), {first.error().message()});
  require_usable(stream);
  require_usable(other);
}

TEST_CASE_METHOD(Scene, "a failure on another thread fails the capture",
                 "[capture][gpu][threads]") {
  const auto body = [&] {
    std::thread{[&] { static_cast<void>(launch_too_large(stream)); }}.join();
  };
  must_fail(cu::capture(stream, body), cudaErrorInvalidValue, {"2048"});
}

TEST_CASE_METHOD(Scene, "a failure on an unrelated stream leaves a capture alone",
                 "[capture][gpu]") {
  const auto graph = must(cu::capture(stream, [&] {
    CHECK_FALSE(launch_too_large(other));
    return add(stream, 1, x);
  }));
  CHECK(run(graph) == all(1));
}

TEST_CASE_METHOD(Scene, "a raw call that invalidates a capture is reported as the cause",
                 "[capture][gpu]") {
  const auto ruin = [&] { return cu::check(cudaStreamSynchronize(stream.native()), "my wait"); };
  SECTION("if the body returns it, even after later failures") {
    const auto body = [&] {
      auto cause = ruin();
      CHECK_FALSE(add(stream, 1, x));
      return cause;
    };
    must_fail(cu::capture(stream, body), cudaErrorStreamCaptureUnsupported, {"my wait"});
  }
  SECTION("in words if it was ignored") {
    must_fail(cu::capture(stream, [&] { static_cast<void>(ruin()); }),
              cudaErrorStreamCaptureInvalidated, {"outside Culvert"});
  }
  require_usable(stream);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE_METHOD(Scene, "a capture forks and joins across streams", "[capture][gpu]") {
  const RawStream raw;
  const cu::StreamRef side =
      GENERATE(false, true) ? cu::StreamRef{raw.get()} : cu::StreamRef{other};
  const bool by_event = GENERATE(false, true);
  const auto event = must(cu::Event::create());
  const auto order = [&](const cu::StreamRef& first, const cu::StreamRef& second) {
    if (by_event) must(event.record(first));
    must(by_event ? second.wait(event) : second.wait(first));
  };
  const auto graph = must(cu::capture(stream, [&] {
    must(add(stream, 1, y));
    order(stream, side);
    CHECK(must(side.is_capturing()));
    must(add(side, 2, y));
    must(add(stream, 1, x));
    order(side, stream);
    return cu::launch(stream, one_block, mix, length, 0, y, y, x);
  }));
  CHECK(must(graph.nodes()).size() == 4);
  CHECK(must(graph.edges()).size() == 4);
  CHECK(run(graph) == all(31 + 3 * 8));
  require_usable(side);
}

TEST_CASE_METHOD(Scene, "an unjoined fork is named as such", "[capture][gpu]") {
  const auto body = [&] {
    must(other.wait(stream));
    return add(other, 1, x);
  };
  must_fail(cu::capture(stream, body), cudaErrorStreamCaptureUnjoined, {"unjoined fork"});
  require_usable(stream);
  require_usable(other);
}

TEST_CASE_METHOD(Scene, "calls that are illegal in a capture are refused, and it survives",
                 "[capture][gpu]") {
  const RawStream raw;
  const bool owned = GENERATE(true, false);
  const cu::StreamRef target = owned ? cu::StreamRef{stream} : cu::StreamRef{raw.get()};
  const auto event = must(cu::Event::create());
  const auto device = must(target.device());
  constexpr auto refused = cudaErrorStreamCaptureUnsupported;

  auto scope = must(cu::Capture::begin(target));
  must(add(target, 1, x));
  must_fail(target.synchronize(), refused, {"Stream::synchronize", "capture"});
  must_fail(target.synchronize(1ms), refused);
  must_fail(target.is_complete(), refused);
  must_fail(cu::to_vector(target, x), refused, {"to_vector"});
  must_fail(cu::read_element(target, x), refused);
  must_fail(event.record_and_wait(target), refused);
  must_fail(device.synchronize(), refused);
  must_fail(cu::collect(), refused);
  must(event.record(target));
  must_fail(event.synchronize(), cudaErrorCapturedEvent);
  must_fail(event.is_complete(), cudaErrorCapturedEvent);
  if (!owned) must_fail(target.flags(), refused);
  CHECK(must(target.device()) == device);
  CHECK(must(target.priority()) == 0);
  must(add(target, 1, x));
  CHECK(run(must(scope.end())) == all(2));
}

TEST_CASE_METHOD(Scene, "an owned stream tells its device, flags and priority in a capture",
                 "[capture][gpu]") {
  const auto device = must(stream.device());
  const int highest = must(device.priority_range()).highest;
  const auto urgent = must(cu::Stream::create({.blocking = true, .priority = highest}));
  const auto graph = must(cu::capture(urgent, [&] {
    CHECK(must(urgent.device()) == device);
    CHECK(must(urgent.flags()) == cudaStreamDefault);
    CHECK(must(urgent.priority()) == highest);
    return add(urgent, 1, x);
  }));
  CHECK(run(graph) == all(1));
}

TEST_CASE_METHOD(Scene, "other streams can be used and waited for during a capture",
                 "[capture][gpu]") {
  const auto graph = must(cu::capture(stream, [&] {
    require_usable(other);
    must(other.synchronize());
    CHECK(must(other.is_complete()));
    return add(stream, 1, x);
  }));
  CHECK(run(graph) == all(1));
}

TEST_CASE_METHOD(Scene, "work that a graph cannot hold fails the capture with the reason",
                 "[capture][gpu]") {
  const auto event = must(cu::Event::create());
  must(event.record(other));
  const auto exec = executable(stream, [&] { return add(stream, 1, x); });
  const auto with_status = [](const cu::Result<void>&) {};
  must_fail(cu::capture(stream, [&] { return stream.wait(event); }),
            cudaErrorStreamCaptureIsolation, {"InCapture::external"});
  must_fail(cu::capture(stream, [&] { return stream.wait(other); }),
            cudaErrorStreamCaptureIsolation);
  must_fail(cu::capture(stream, [&] { return exec.launch(stream); }),
            cudaErrorStreamCaptureUnsupported, {"GraphExec::launch"});
  must_fail(cu::capture(stream, [&] { return cu::launch_host_with_status(stream, with_status); }),
            cudaErrorStreamCaptureUnsupported, {"use launch_host"});
  require_usable(stream);
}

TEST_CASE_METHOD(Scene, "two captures on one thread stay apart", "[capture][gpu]") {
  auto first = must(cu::Capture::begin(stream));
  auto second = must(cu::Capture::begin(other));
  must(add(stream, 1, x));
  must_fail(other.wait(stream), cudaErrorStreamCaptureMerge);
  const auto graph = must(first.end());
  must_fail(second.end(), cudaErrorStreamCaptureMerge);
  CHECK(run(graph) == all(1));
  must(cu::collect());
}

TEST_CASE_METHOD(Scene, "a capture ends only on the thread that began it",
                 "[capture][gpu][threads]") {
  auto scope = must(cu::Capture::begin(stream));
  must(add(stream, 1, x));
  SECTION("end elsewhere is refused, and leaves it open") {
    cu::Result<cu::Graph> ended;
    std::thread{[&] { ended = scope.end(); }}.join();
    must_fail(ended, cudaErrorStreamCaptureWrongThread);
    CHECK(run(must(scope.end())) == all(1));
  }
  SECTION("destroyed elsewhere, it is reported and ends here") {
    const HandlerLog log;
    std::thread{[&] { const cu::Capture moved = std::move(scope); }}.join();
    CHECK(HandlerLog::messages().size() == 1);
    must(cu::collect(10s));
    require_usable(stream);
  }
}

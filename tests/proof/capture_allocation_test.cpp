// Guarantee 5: a buffer may be created inside a capture.

#include "proof/scene.hpp"
#include "support/raw_calls.hpp"
#include "support/replay.hpp"

#include <culvert/graph/replay.hpp>

using namespace testing;

TEST_CASE_METHOD(Stage, "a graph that made a buffer can be cloned and launched again and again",
                 "[guarantee5][gpu]") {
  const auto target = owned_then_borrowed();
  const auto body = [&] {
    auto scratch = must(Ints::zeros(target, length, memory));
    must(add(target, 1, scratch));
    must(cu::launch(target, one_block, mix, length, 0, scratch, scratch, out));
  };
  cu::Graph graph;
  SECTION("in Culvert's capture") { graph = must(cu::capture(target, body)); }
  SECTION("in someone else's") {
    cudaGraph_t handle = nullptr;
    must(cu::check(cudaStreamBeginCapture(stream.native(), cudaStreamCaptureModeGlobal)));
    body();
    must(cu::check(cudaStreamEndCapture(stream.native(), &handle)));
    graph = must(cu::Graph::adopt(handle));
  }
  CHECK(must(graph.nodes()).size() == 3);
  {
    const auto first = must(graph.instantiate());
    const auto second = must(must(graph.clone()).instantiate());
    for (const auto* exec : {&first, &second, &first}) must(exec->launch(stream));
  }
  CHECK(result(stream) == all((8 * 31 + 8) * 31 + 8));
  CHECK(held() == 1);
  graph = {};
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "a buffer made in a capture outlives the graph", "[guarantee5][gpu]") {
  Ints made;
  executable(stream, [&] { made = must(Ints::uninitialized(stream, length, memory)); });
  CHECK(held() == 1);
  must(cu::fill(other, made, 7));
  CHECK(must(cu::to_vector(other, made)) == all(7));
  made = {};
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "a graph's input cannot take the memory of an earlier temporary",
                 "[guarantee5][gpu]") {
  Ints input;
  const auto graph = cu::capture(stream, [&] {
    must(Ints::zeros(stream, length));
    input = must(Ints::uninitialized(stream, length));
    return assign(stream, input, out);
  });
  must_fail(graph, cudaErrorInvalidValue, {"make a graph's inputs before the capture"});
  require_usable(stream);
}

TEST_CASE_METHOD(Stage, "a buffer made from host values in a capture gets them at each launch",
                 "[guarantee5][gpu]") {
  Ints made;
  auto values = all(7);
  const auto exec = executable(stream, [&] {
    made = must(Ints::from(stream, values, memory));
    return add(stream, 1, made);
  });
  values = all(0);
  for (int launch = 0; launch < 2; ++launch) {
    must(exec.launch(stream));
    CHECK(must(cu::to_vector(stream, made)) == all(8));
  }
}

TEST_CASE_METHOD(Stage, "every kind of buffer can be made in a global capture",
                 "[guarantee5][gpu]") {
  const auto exec = executable(stream, [&] {
    auto pinned = must(cu::PinnedBuffer<int>::from(stream, all(1)));
    auto managed = must(cu::ManagedBuffer<int>::from(stream, all(2)));
    auto plain = must(Ints::zeros(stream, length, must(cu::PlainResource::create())));
    must(cu::launch(stream, one_block, mix, length, 0, pinned, managed, plain));
    return cu::copy(stream, plain, out);
  });
  for (int launch = 0; launch < 2; ++launch) {
    must(exec.launch(stream));
    CHECK(result(stream) == all(9));
  }
}

TEST_CASE_METHOD(Stage, "a buffer may be made in a conditional body, and outlive it",
                 "[guarantee5][conditional][gpu]") {
  Ints made;
  auto exec = executable(stream, [&] {
    const auto always = must(cu::Condition::create(stream, {.initial = true}));
    return cu::capture_if(stream, always, [&](const cu::StreamRef& body) {
      const auto scratch = must(Ints::from(body, all(1), memory));
      made = must(Ints::zeros(body, length, memory));
      return cu::launch(body, one_block, mix, length, 0, scratch, scratch, made);
    });
  });
  for (int launch = 0; launch < 3; ++launch) must(exec.launch(stream));
  exec = {};
  CHECK(must(cu::to_vector(stream, made)) == all(8));
  CHECK(eventually([&] { return memory->live == 1; }));
  made = {};
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "an open Enqueue keeps a capture's temporary from serving again",
                 "[guarantee3][gpu]") {
  const auto exec = executable(stream, [&]() -> cu::Result<void> {
    CULVERT_ASSIGN(auto first, Ints::filled(stream, length, 5));
    const int* const address = first.data();
    CULVERT_ASSIGN(auto scope, cu::Enqueue::begin(stream, {cu::reads(first), cu::writes(out)}));
    first = {};
    CULVERT_ASSIGN(auto second, Ints::filled(stream, length, 9));
    return cu::check(
        launch_raw(scope.native(), 1, length, scale, length, 1, 0, address, out.data()));
  });
  must(exec.launch(stream));
  CHECK(result(stream) == all(5));
}

TEST_CASE_METHOD(Stage, "a buffer that a section uses dies in the round", "[guarantee2][gpu]") {
  cu::Replay replay{stream, trusting};
  for (int round = 1; round <= 12; ++round) {
    CAPTURE(round);
    Ints input = filled(round);
    must(replay.run([&](cu::Recorder& recorder) -> cu::Result<void> {
      CULVERT_TRY(recorder.section([&](cudaStream_t on) {
        return cu::check(launch_raw(on, 1, length, scale, length, 1, 0, input.data(), out.data()));
      }));
      input = {};
      CULVERT_ASSIGN(auto next, Ints::zeros(recorder, length, memory));
      for (int step = 0; step < 16; ++step) CULVERT_TRY(add(recorder, 1, next));
      return {};
    }));
    CHECK(result(stream) == all(round));
  }
}

TEST_CASE_METHOD(Stage, "a graph's state cannot take the memory of an earlier temporary",
                 "[guarantee5][gpu]") {
  const cu::StreamRef on = owned_then_borrowed();
  Ints state;
  auto exec = executable(on, [&] {
    must(Ints::filled(on, length, 1000));
    state = must(Ints::uninitialized(on, length));
    return add(on, 1, state);
  });
  must_fail(cu::fill(on, state, 0), cudaErrorInvalidValue, {"its state before the capture"});
  must_fail(add(on, 1, state), cudaErrorInvalidValue, {"its state before the capture"});

  // As a result of the graph, or once that is gone, it is a buffer like any other.
  if (GENERATE(false, true)) {
    must(exec.launch(on));
  } else {
    exec = {};
    must(cu::collect());
  }
  must(cu::fill(on, state, 4));
  CHECK(must(cu::to_vector(on, state)) == all(4));
}

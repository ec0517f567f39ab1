// Guarantee 1: a graph keeps what it uses until its last launch is done.

#include "proof/sample_owners.hpp"
#include "proof/scene.hpp"

#include <atomic>

using namespace testing;

TEST_CASE_METHOD(Stage, "a graph, a clone or an executable alone keeps the buffers alive",
                 "[guarantee1][gpu]") {
  auto in = filled(7);
  auto graph = must(cu::capture(stream, [&] { return assign(stream, in, out); }));
  in = {};
  cu::GraphExec exec;
  SECTION("the graph") {}
  SECTION("a clone") { graph = must(graph.clone()); }
  SECTION("an executable") { exec = must(std::exchange(graph, {}).instantiate()); }
  SECTION("a released handle") { graph = must(cu::Graph::adopt(must(graph.release()))); }
  SECTION("a raw clone") {
    cudaGraph_t clone = nullptr;
    must(cu::check(cudaGraphClone(&clone, graph.native())));
    graph = must(cu::Graph::adopt(clone));
  }
  SECTION("a released executable") {
    auto made = must(std::exchange(graph, {}).instantiate({.raw_launches = true}));
    exec = must(cu::GraphExec::adopt(must(made.release())));
  }
  REQUIRE(held() == 1);
  if (exec.native() == nullptr) exec = must(graph.instantiate());
  must(exec.launch(stream));
  CHECK(result(stream) == all(7));
  graph = {};
  exec = {};
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "a graph keeps the buffers of its copies, fills and spans",
                 "[guarantee1][gpu]") {
  const auto pinned = watched(cu::MemoryKind::pinned);
  cu::GraphExec exec;
  {
    const auto host = must(cu::PinnedBuffer<int>::from(all(5), pinned));
    auto copied = filled(0);
    auto only_filled = filled(0);
    const auto viewed = filled(1);
    exec = executable(stream, [&] {
      must(cu::copy(stream, host, copied));
      must(cu::fill(stream, only_filled, 1));
      return cu::launch(stream, one_block, mix, length, 0, viewed.span(), copied.data(), out);
    });
  }
  REQUIRE(held() == 3);
  REQUIRE(pinned->live == 1);
  must(exec.launch(stream));
  CHECK(result(stream) == all(12));
  exec = {};
  CHECK(drains(*memory));
  CHECK(drains(*pinned));
}

TEST_CASE_METHOD(Stage, "a launch in flight keeps the buffers of a destroyed executable",
                 "[guarantee1][gpu][gate]") {
  const auto launcher = each_other_stream();
  auto in = filled(7);
  auto exec = executable(stream, [&] { return assign(stream, in, out); });
  Gate gate{launcher};
  must(exec.launch(launcher));
  in = {};
  exec = {};
  CHECK(held() == 1);
  gate.open();
  CHECK(result(launcher) == all(7));
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "an update lets the old buffers go once their launches are done",
                 "[guarantee1][gpu][gate]") {
  const auto graph_of = [&](int value) {
    const auto in = filled(value);
    return must(cu::capture(
        stream, [&] { return cu::launch(stream, one_block, mix, length, 0, in, in, out); }));
  };
  auto exec = must(graph_of(1).instantiate({.raw_launches = GENERATE(false, true)}));
  auto next = graph_of(2);
  Gate gate{other};
  must(exec.launch(other));
  must(exec.update(next));
  next = {};
  CHECK(held() == 2);
  gate.open();
  CHECK(result(other) == all(8));
  CHECK(eventually([&] { return memory->live == 1; }));
  must(exec.launch(other));
  CHECK(result(other) == all(8 * 31 + 16));
  exec = {};
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "a captured closure runs at each launch, and goes after the last",
                 "[guarantee1][gpu][gate]") {
  std::atomic<int> runs{0};
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> closure = token;
  auto exec = executable(stream, [&] {
    return cu::launch_host(stream, [&runs, kept = std::move(token)] { ++runs; });
  });
  try_to_release();
  REQUIRE_FALSE(closure.expired());
  must(exec.launch(stream));
  must(stream.synchronize());
  Gate gate{stream};
  must(exec.launch(stream));
  exec = {};
  try_to_release();
  CHECK_FALSE(closure.expired());
  gate.open();
  must(stream.synchronize());
  CHECK(runs == 2);
  CHECK(eventually([&] { return closure.expired(); }));
}

TEST_CASE_METHOD(Stage, "a graph keeps the events of its nodes", "[guarantee1][gpu]") {
  auto event = must(cu::Event::create());
  auto exec = executable(stream, [&] { return event.record(stream, cu::InCapture::external); });
  must_fail(event.release(), cudaErrorIllegalState, {"shared"});
  exec = {};
  must(cu::check(cudaEventDestroy(must(event.release()))));
}

TEST_CASE_METHOD(Stage, "a graph keeps what its conditional bodies use",
                 "[guarantee1][conditional][gpu]") {
  auto in = filled(7);
  auto exec = executable(stream, [&] {
    return cu::capture_if(stream, must(cu::Condition::create(stream, {.initial = true})),
                          [&](const cu::StreamRef& body) { return assign(body, in, out); });
  });
  in = {};
  REQUIRE(held() == 1);
  must(exec.launch(stream));
  CHECK(result(stream) == all(7));
  exec = {};
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "someone else's capture keeps buffers and closures until its last launch",
                 "[guarantee1][gpu][gate]") {
  const auto target = owned_then_borrowed();
  std::atomic<int> runs{0};
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> closure = token;
  auto in = filled(7);
  RawCapture capture{stream.native()};
  must(assign(target, in, out));
  must(cu::launch_host(target, [&runs, kept = std::move(token)] { ++runs; }));
  in = {};
  cudaGraphExec_t exec = capture.instantiate();
  REQUIRE(held() == 1);

  Gate gate{raw.get()};
  must(cu::check(cudaGraphLaunch(exec, raw.get())));
  must(cu::check(cudaGraphExecDestroy(exec)));
  CHECK(held() == 1);
  CHECK_FALSE(closure.expired());
  gate.open();
  CHECK(result(raw.get()) == all(7));
  CHECK(runs == 1);
  CHECK(drains(*memory));
  CHECK(eventually([&] { return closure.expired(); }));
}

TEST_CASE_METHOD(Stage, "someone else's capture that is invalidated lets its buffers go",
                 "[guarantee1][gpu]") {
  {
    const auto in = filled(7);
    const RawCapture capture{raw.get()};
    must(assign(raw.get(), in, out));
    CHECK_FALSE(cu::check(cudaStreamSynchronize(raw.get())));
    must_fail(assign(raw.get(), in, out), cudaErrorStreamCaptureInvalidated);
  }
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "a graph's launch waits for the allocation of its buffers",
                 "[guarantee1][gpu][gate]") {
  const auto seven = filled(7);
  Gate gate{other};
  const auto in = must(Ints::from(other, seven));
  cu::GraphExec exec;
  SECTION("in Culvert's capture") {
    exec = executable(stream, [&] { return assign(stream, in, out); });
  }
  SECTION("in someone else's") {
    RawCapture capture{raw.get()};
    must(assign(raw.get(), in, out));
    exec = must(cu::GraphExec::adopt(capture.instantiate()));
  }
  must(exec.launch(stream));
  CHECK(is_held_up(stream));
  gate.open();
  CHECK(result(stream) == all(7));
}

TEST_CASE_METHOD(Stage, "a graph keeps its modules, library handles and workspaces",
                 "[guarantee1][gpu]") {
  const bool foreign = GENERATE(false, true);
  const DriverProbe probe;
  cu::GraphExec exec;
  {
    const auto resources = must(cu::Resources::create({.workspace = {.upstream = memory}}));
    int* const scratch = must(resources.handle<ScratchHandle>())->scratch.data();
    const auto store = must(load_store_kernel());
    const auto body = [&] {
      auto temporary = must(Ints::uninitialized(resources, length, resources.workspace()));
      must(cu::launch(resources, one_block, store, temporary));
      must(cu::launch(resources, one_block, mix, length, 0, temporary, scratch, out));
    };
    if (foreign) {
      RawCapture capture{resources.stream().native()};
      body();
      exec = must(cu::GraphExec::adopt(capture.instantiate()));
    } else {
      exec = executable(resources, body);
    }
  }
  REQUIRE(collect_all());
  REQUIRE(memory->live == 2);
  REQUIRE(contains(probe.describe_live(), "Module"));
  must(exec.launch(stream));
  CHECK(result(stream) == all(49));
  exec = {};
  require_no_leak(probe);
}

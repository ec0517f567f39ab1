#include "support/fresh_thread.hpp"
#include "support/lifetimes.hpp"

#include <culvert/stream/launch_host.hpp>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

using namespace testing;

namespace {

struct Scene {
  cu::Stream stream = (require_gpu(), must(cu::Stream::create()));
  Ints x = must(Ints::zeros(stream, length));

  cu::Graph adding(int value) {
    return must(cu::capture(stream, [&] { return add(stream, value, x); }));
  }
  [[nodiscard]] std::vector<int> run(const cu::GraphExec& exec) const {
    must(exec.launch(stream));
    return must(cu::to_vector(stream, x));
  }
};

}  // namespace

TEST_CASE("an empty graph or executable gives errors", "[graph]") {
  constexpr auto empty = cudaErrorInvalidResourceHandle;
  cu::Graph graph;
  cu::GraphExec exec;
  CHECK(graph.native() == nullptr);
  CHECK(exec.native() == nullptr);
  must_fail(graph.instantiate(), empty, {"graph is empty"});
  must_fail(graph.clone(), empty);
  must_fail(graph.nodes(), empty);
  must_fail(graph.edges(), empty);
  must_fail(graph.to_dot(), empty);
  must_fail(graph.release(), empty);
  must_fail(exec.update(graph), empty, {"executable graph is empty"});
  must_fail(exec.release(), empty);
  must_fail(cu::Graph::adopt(nullptr), cudaErrorInvalidValue, {"null"});
  must_fail(cu::GraphExec::adopt(nullptr), cudaErrorInvalidValue, {"null"});
}

TEST_CASE_METHOD(Scene, "launching a moved-from executable is an error", "[graph][gpu]") {
  auto exec = must(adding(1).instantiate());
  const auto moved = std::move(exec);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  must_fail(exec.launch(stream), cudaErrorInvalidResourceHandle);
  CHECK(run(moved) == all(1));
}

TEST_CASE_METHOD(Scene, "a graph without work launches", "[graph][gpu]") {
  const auto graph = must(cu::capture(stream, [] {}));
  CHECK(must(graph.nodes()).empty());
  CHECK(must(graph.edges()).empty());
  CHECK(run(must(graph.instantiate())) == all(0));
}

TEST_CASE_METHOD(Scene, "a graph is shared, released and adopted", "[graph][gpu]") {
  auto graph = adding(1);
  auto second = graph.share();
  CHECK(second.native() == graph.native());
  must_fail(graph.release(), cudaErrorIllegalState, {"shared"});
  second = {};
  cudaGraph_t raw = must(graph.release());
  CHECK(graph.native() == nullptr);
  const auto adopted = must(cu::Graph::adopt(raw));
  CHECK(adopted.native() == raw);
  CHECK(run(must(adopted.instantiate())) == all(1));
}

TEST_CASE_METHOD(Scene, "an executable is shared, released and adopted", "[graph][gpu]") {
  must_fail(must(adding(1).instantiate()).release(), cudaErrorIllegalState, {"raw_launches"});
  auto exec = must(adding(1).instantiate({.raw_launches = true}));
  auto second = exec.share();
  CHECK(run(second) == all(1));
  must_fail(exec.release(), cudaErrorIllegalState, {"shared"});
  second = {};
  CHECK(run(must(cu::GraphExec::adopt(must(exec.release())))) == all(2));
}

TEST_CASE_METHOD(Scene, "a clone does not change with its original", "[graph][gpu]") {
  auto graph = adding(1);
  const auto clone = must(graph.clone());
  REQUIRE(clone.native() != graph.native());
  must(cu::check(cudaGraphDestroyNode(must(graph.nodes()).at(0).handle)));
  CHECK(must(graph.nodes()).empty());
  graph = {};
  CHECK(must(clone.nodes()).size() == 1);
  CHECK(run(must(clone.instantiate())) == all(1));
}

TEST_CASE_METHOD(Scene, "a graph lists its nodes and edges, and draws them", "[graph][gpu]") {
  auto y = must(Ints::zeros(stream, length));
  const auto graph = must(cu::capture(stream, [&] {
    must(cu::fill(stream, x, 1));
    must(add(stream, 1, x));
    must(cu::copy(stream, x, y));
    must(cu::launch_host(stream, [] {}));
  }));
  const auto nodes = must(graph.nodes());
  const auto edges = must(graph.edges());
  REQUIRE(nodes.size() == 4);
  REQUIRE(edges.size() == 3);
  const auto type_of = [&](cudaGraphNode_t handle) {
    for (const auto& node : nodes) {
      if (node.handle == handle) return node.type;
    }
    return cudaGraphNodeTypeCount;
  };
  for (const auto& edge : edges) {
    const auto from = type_of(edge.from);
    CHECK(type_of(edge.to) == (from == cudaGraphNodeTypeMemset   ? cudaGraphNodeTypeKernel
                               : from == cudaGraphNodeTypeKernel ? cudaGraphNodeTypeMemcpy
                                                                 : cudaGraphNodeTypeHost));
    CHECK_FALSE(edge.programmatic);
  }

  const std::string dot = must(graph.to_dot());
  for (const char* part : {"digraph", "add_to(int, int, int*)", "fill", "copy", "host", " -> "}) {
    CAPTURE(dot, part);
    CHECK(contains(dot, part));
  }

  const auto path = std::filesystem::temp_directory_path() /
                    ("culvert-" + std::to_string(std::random_device{}()) + ".dot");
  must(graph.write_dot(path));
  std::ostringstream written;
  written << std::ifstream{path}.rdbuf();
  std::filesystem::remove(path);
  CHECK(contains(written.str(), "add_to"));
  must_fail(graph.write_dot(path / "graph.dot"), cudaErrorOperatingSystem, {"graph.dot"});
}

TEST_CASE_METHOD(Scene, "uploading an executable runs nothing", "[graph][gpu]") {
  const auto exec = must(adding(1).instantiate());
  must(exec.upload(stream));
  CHECK(must(cu::to_vector(stream, x)) == all(0));
  CHECK(run(exec) == all(1));
}

TEST_CASE_METHOD(Scene, "an update changes later launches alone", "[graph][gpu]") {
  auto exec = must(adding(1).instantiate());
  must(exec.launch(stream));
  must(exec.update(adding(10)));
  CHECK(run(exec) == all(11));
}

TEST_CASE_METHOD(Scene, "a failed update gives the reason and changes nothing", "[graph][gpu]") {
  auto exec = must(adding(1).instantiate());
  const auto longer = must(cu::capture(stream, [&] {
    must(add(stream, 5, x));
    must(add(stream, 5, x));
  }));
  const auto filling = must(cu::capture(stream, [&] { return cu::fill(stream, x, 5); }));
  must_fail(exec.update(longer), cudaErrorGraphExecUpdateFailure, {"topology"});
  must_fail(exec.update(filling), cudaErrorGraphExecUpdateFailure, {"type of a node"});
  CHECK(run(exec) == all(1));
}

TEST_CASE_METHOD(Scene, "a graph's calls leave a running capture alone", "[graph][gpu]") {
  const auto earlier = adding(1);
  cu::GraphExec exec;
  const auto graph = must(cu::capture(stream, [&] {
    exec = must(must(earlier.clone()).instantiate());
    must(exec.update(earlier));
    CHECK(contains(must(earlier.to_dot()), "add_to"));
    return add(stream, 10, x);
  }));
  CHECK(run(exec) == all(1));
  CHECK(run(must(graph.instantiate())) == all(11));
}

TEST_CASE("an executable launches again and again from a thread that has no context",
          "[graph][gpu]") {
  require_gpu();
  const auto builder = must(cu::Stream::create());
  const auto stream = must(cu::Stream::create());
  auto x = must(Ints::zeros(stream, length));
  const auto tracked = executable(builder, [&] { return add(builder, 1, x); });
  const auto untracked = executable(
      builder, [&] { return cu::launch(builder, {1, length}, add_to, length, 10, x.data()); });
  on_fresh_thread([&]() -> cu::Result<void> {
    for (const bool borrowed : {false, false, true, true}) {
      const cu::StreamRef target =
          borrowed ? cu::StreamRef{stream.native()} : cu::StreamRef{stream};
      CULVERT_TRY(tracked.launch(target));
      CULVERT_TRY(untracked.launch(target));
    }
    return {};
  });
  CHECK(must(cu::to_vector(stream, x)) == all(44));
}

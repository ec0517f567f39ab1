#include "support/fresh_thread.hpp"
#include "support/gate.hpp"
#include "support/lifetimes.hpp"

#include <culvert/graph/graph_builder.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <random>
#include <stdexcept>

using namespace testing;
using cu::BuilderNode;
using cu::GraphBuilder;

namespace {

__global__ void choose(cu::Selector selector, const int* number) {
  selector.set(static_cast<unsigned>(*number));
}

__global__ void count_down(cu::Condition again, int* left) { again.set(--*left > 0); }

cu::GraphExec finished(GraphBuilder& builder) { return must(must(builder.finish()).instantiate()); }

struct Wide {
  int values[3];
};

}  // namespace

TEST_CASE("a built graph has the nodes and the edges that were asked for", "[builder][gpu]") {
  require_gpu();
  const RawStream stream;
  const auto resource = watched();
  auto out = must(cu::PinnedBuffer<int>::zeros(length));
  const auto seen = std::make_shared<int>(0);
  auto builder = must(GraphBuilder::create());
  {
    auto a = must(Ints::uninitialized(stream.get(), length, resource));
    auto b = must(Ints::from(stream.get(), all(2), resource));
    const BuilderNode filled = must(builder.add_fill({}, a, 1));
    const BuilderNode left = must(builder.add_kernel({filled}, one_block, add_to, length, 10, a));
    const BuilderNode right =
        must(builder.add_kernel({filled, filled}, one_block, add_to, length, 20, b.data()));
    const BuilderNode both = must(builder.add_join(std::vector{left, right}));
    const BuilderNode mixed = must(builder.add_kernel({both}, one_block, mix, length, 0, b, b, a));
    const BuilderNode copied = must(builder.add_copy({mixed}, a, out));
    must(builder.add_host({copied}, [seen, first = out.data()] { *seen = *first; }));
  }
  auto graph = must(builder.finish());
  CHECK(must(graph.nodes()).size() == 7);
  CHECK(must(graph.edges()).size() == 7);
  must_fail(builder.add_join({}), cudaErrorInvalidResourceHandle, {"builder is empty"});
  auto exec = must(must(graph.clone()).instantiate());
  graph = {};
  const auto other = must(cu::Stream::create());
  try_to_release();
  CHECK(resource->live == 2);
  must(exec.launch(other));
  must(exec.launch(other));
  exec = {};
  must(other.synchronize());
  CHECK(*seen == 11 * 31 + 42 * 8);
  CHECK(drains(*resource));
  CHECK(eventually([&] { return seen.use_count() == 1; }));
}

TEST_CASE("a launch waits for the first contents of a node's buffer", "[builder][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto slow = must(cu::Stream::create());
  auto out = must(Ints::zeros(stream, length));
  const auto five = must(Ints::from(slow, all(5)));
  const bool by_update = GENERATE(false, true);
  auto builder = must(GraphBuilder::create());
  Gate gate{slow};
  const auto late = must(Ints::from(slow, five));
  const BuilderNode node = must(builder.add(
      {}, [&](const cu::StreamRef& s) { return assign(s, by_update ? out : late, out); }));
  CHECK(slow.progress().is_pending());
  auto exec = finished(builder);
  CHECK(slow.progress().is_pending());
  if (by_update)
    must(cu::update_node(exec, node, [&](cu::Recorder& r) { return assign(r, late, out); }));
  must(exec.launch(stream));
  CHECK(is_held_up(stream));
  gate.open();
  CHECK(must(cu::to_vector(stream, out)) == all(5));
}

TEST_CASE("a copy between the host and the device is updated", "[builder][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto x = must(Ints::zeros(stream, length));
  auto first = must(cu::PinnedBuffer<int>::from(all(1)));
  auto second = must(cu::PinnedBuffer<int>::from(all(2)));
  auto builder = must(GraphBuilder::create());
  const BuilderNode up = must(builder.add_copy({}, first, x));
  const BuilderNode down = must(builder.add_copy({up}, x, second));
  auto exec = finished(builder);
  must_fail(cu::update_node(exec, up, [&](cu::Recorder& r) { return cu::copy(r, x, first); }),
            cudaErrorInvalidValue, {"kinds of memory"});
  must(cu::update_node(exec, up, [&](cu::Recorder& r) { return cu::copy(r, second, x); }));
  must(cu::update_node(exec, down, [&](cu::Recorder& r) { return cu::copy(r, x, first); }));
  must(exec.launch(stream));
  must(stream.synchronize());
  CHECK(first.data()[length - 1] == 2);
}

TEST_CASE("a programmatic node stays so", "[builder][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto builder = must(GraphBuilder::create());
  const BuilderNode first = must(builder.add_kernel({}, {1, 1}, do_nothing));
  const BuilderNode second =
      must(builder.add_kernel({first}, one_block.programmatic(), do_nothing));
  const auto graph = must(builder.finish());
  auto exec = must(graph.instantiate());
  const auto update = [&](const cu::LaunchConfig& config) {
    return cu::update_node(exec, second,
                           [&](cu::Recorder& r) { return cu::launch(r, config, do_nothing); });
  };
  must(update(one_block.programmatic()));
  if (must(cu::Device{0}.compute_capability()).major < 9)
    return;  // There it is an ordinary launch.
  CHECK(must(graph.edges()).at(0).programmatic);
  must_fail(update(one_block), cudaErrorInvalidValue, {"programmatic"});
}

TEST_CASE("a random graph computes what its dependencies say", "[builder][gpu]") {
  require_gpu();
  constexpr std::size_t count = 1000;
  const auto stream = must(cu::Stream::create());
  auto values = must(Ints::zeros(stream, count));
  const auto at = [&](std::size_t i) { return must(values.subspan(i, 1)); };
  std::mt19937 random{18};
  auto builder = must(GraphBuilder::create());
  std::vector<BuilderNode> nodes{must(builder.add_fill({}, at(0), 1))};
  std::vector<unsigned> expected{1};
  for (std::size_t i = 1; i < count; ++i) {
    const std::size_t a = random() % i;
    const std::size_t b = i - 1 - random() % std::min<std::size_t>(i, 5);
    nodes.push_back(must(builder.add_kernel({nodes[a]}, {1, 1}, mix, 1, i, at(a), at(b), at(i))));
    must(builder.add_dependency(nodes[b], nodes[i]));
    expected.push_back(expected[a] * 7 + expected[b] + static_cast<unsigned>(i));
  }
  must(finished(builder).launch(stream));
  CHECK(must(cu::to_vector(stream, values)) == std::vector<int>(expected.begin(), expected.end()));
}

TEST_CASE("a mistake names its cause, and the builder gives no graph", "[builder][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto x = must(Ints::zeros(stream, length));
  auto builder = must(GraphBuilder::create());
  const BuilderNode first = must(builder.add_join({}));
  const BuilderNode second = must(builder.add_join({first}));
  const auto refused = [&](const auto& result, cudaError_t code, const char* words) {
    must_fail(result, code, {words, "builder_test.cu"});
    must_fail(builder.add_join({}), code, {words});
    must_fail(builder.finish(), code, {words});
  };
  std::vector<int> pageable(length);
  switch (GENERATE(0, 1, 2, 3, 4, 5, 6, 7, 8, 9)) {
    case 0:
      refused(builder.add_kernel({}, {1, 2048}, add_to, length, 1, x), cudaErrorInvalidValue,
              "2048 threads");
      break;
    case 1:
      refused(builder.add_kernel({}, one_block, add_to, 1LL << 40, 1, x), cudaErrorInvalidValue,
              "argument 1");
      break;
    case 2:
      refused(builder.add_copy({}, pageable, x), cudaErrorStreamCaptureUnsupported, "pageable");
      break;
    case 3: refused(builder.add_dependency(second, first), cudaErrorInvalidValue, "cycle"); break;
    case 4:
      refused(builder.add_join({BuilderNode{}}), cudaErrorInvalidResourceHandle, "node is empty");
      break;
    case 5:
      refused(builder.add_join({must(must(GraphBuilder::create()).add_join({}))}),
              cudaErrorInvalidValue, "another graph");
      break;
    case 6:
      CHECK_THROWS(builder.add({}, [](const cu::StreamRef&) { throw std::runtime_error{""}; }));
      refused(builder.add_join({}), cudaErrorUnknown, "exception");
      break;
    case 7:
      refused(builder.add({}, [&](const cu::StreamRef&) { return add(stream, 1, x); }),
              cudaErrorInvalidValue, "enqueued nothing");
      break;
    case 8: {
      const BuilderNode copied =
          must(builder.add_copy({}, pageable, x, cu::Pageable::outlives_graph));
      refused(builder.add_dependency(must(builder.add_host({}, [] {})), copied),
              cudaErrorStreamCaptureUnsupported, "pageable source");
      break;
    }
    default:
      refused(builder.add({first},
                          [](const cu::StreamRef& s) {
                            static_cast<void>(cu::check(cudaStreamSynchronize(s.native())));
                          }),
              cudaErrorStreamCaptureInvalidated, "invalidated");
  }
  require_usable(stream);
  must(cu::Device{0}.synchronize());
}

TEST_CASE("events, child graphs and several operations are nodes, beside a capture",
          "[builder][gpu][no_memcheck]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto other = must(cu::Stream::create());
  const auto resource = watched();
  auto x = must(Ints::zeros(stream, length));
  const auto go = must(cu::Event::create());
  const auto done = must(cu::Event::create());
  auto child = must(cu::capture(stream, [&] {
    auto seven = must(Ints::uninitialized(stream, length, resource));
    must(cu::fill(stream, seven, 7));
    return assign(stream, seven, x);
  }));
  cu::GraphExec exec;
  must(cu::capture(other, [&] {
    on_fresh_thread([&]() -> cu::Result<void> {
      CULVERT_ASSIGN(auto builder, GraphBuilder::create());
      CULVERT_ASSIGN(const BuilderNode twice, builder.add({}, [&](const cu::StreamRef& s) {
        return add(s, 1, x).and_then([&] { return add(s, 2, x); });
      }));
      CULVERT_TRY(builder.add_record({twice}, done));
      CULVERT_ASSIGN(const BuilderNode waited, builder.add_wait({}, go));
      CULVERT_ASSIGN(const BuilderNode inner, builder.add_graph({waited}, child));
      CULVERT_TRY(builder.add_dependency(inner, twice));
      CULVERT_ASSIGN(const auto graph, builder.finish());
      CULVERT_ASSIGN(exec, graph.instantiate());
      return {};
    });
  }));
  child = {};
  try_to_release();
  CHECK(resource->live == 1);
  Gate gate{other};
  must(go.record(other));
  must(exec.launch(stream));
  must_fail(done.synchronize(20ms), cudaErrorTimeout);
  gate.open();
  must(done.synchronize());
  CHECK(must(cu::to_vector(other, x)) == all(10));
  exec = {};
  CHECK(drains(*resource));
}

TEST_CASE("an updated node keeps its new buffer, and lets go of the one before", "[builder][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto resource = watched();
  auto out = must(Ints::zeros(stream, length));
  auto builder = must(GraphBuilder::create());
  BuilderNode node = must(builder.add_kernel({}, one_block, set_all, length, -1, out));
  auto exec = finished(builder);
  auto results = must(Ints::zeros(stream, 20));
  Gate gate{stream};
  std::vector<int> expected;
  for (int i = 0; i < 20; i += 2) {
    auto in = must(Ints::uninitialized(stream, length, resource));
    must(cu::fill(stream, in, i));
    for (const int offset : {0, 1}) {
      must(cu::update_node(exec, node, [&](cu::Recorder& r) {
        return cu::launch(r, one_block, scale, length, 1, offset, in.data(), out);
      }));
      must(exec.launch(stream));
      must(cu::copy(stream, out.subspan(0, 1), results.subspan(i + offset, 1)));
      expected.push_back(i + offset);
    }
  }
  try_to_release();
  CHECK(resource->live == 10);
  gate.open();
  CHECK(must(cu::to_vector(stream, results)) == expected);
  CHECK(eventually([&] { return resource->live == 1; }));
  node = {};
  must(exec.launch(stream));
  CHECK(must(cu::to_vector(stream, out)) == all(19));
  must(exec.update(must(cu::capture(stream, [&] { return add(stream, 1, out); }))));
  CHECK(drains(*resource));
}

TEST_CASE("copies, fills and callbacks are updated, and a refused update changes nothing",
          "[builder][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto x = must(Ints::zeros(stream, length));
  auto y = must(Ints::zeros(stream, length));
  auto z = must(Ints::zeros(stream, length));
  auto wide = must(cu::Buffer<Wide>::zeros(stream, 4));
  int called = 0;
  auto builder = must(GraphBuilder::create());
  const BuilderNode filled = must(builder.add_fill({}, x, 1));
  const BuilderNode added = must(builder.add_kernel({filled}, one_block, add_to, length, 10, x));
  const BuilderNode copied = must(builder.add_copy({added}, x, y));
  const BuilderNode host = must(builder.add_host({copied}, [&] { called = 1; }));
  const BuilderNode several = must(builder.add_fill({}, wide, {{1, 2, 3}}));
  const auto graph = must(builder.finish());
  auto exec = must(graph.instantiate());
  must(cu::update_node(exec, filled, [&](cu::Recorder& r) { return cu::fill(r, x, 2); }));
  must(cu::update_node(exec, copied, [&](cu::Recorder& r) { return cu::copy(r, x, z); }));
  must(cu::update_node(exec, host,
                       [&](cu::Recorder& r) { return cu::launch_host(r, [&] { called = 2; }); }));

  const auto add_one = [&](cu::Recorder& r) { return add(r, 1, x); };
  must_fail(cu::update_node(exec, filled, add_one), cudaErrorInvalidValue, {"`fill`"});
  must_fail(cu::update_node(exec, several, add_one), cudaErrorNotSupported, {"made of 3"});
  must_fail(cu::update_node(exec, added, [](cu::Recorder&) {}), cudaErrorInvalidValue, {"needs 0"});
  must_fail(cu::update_node(
                exec, added,
                [&](cu::Recorder& r) { return add_one(r).and_then([&] { return add_one(r); }); }),
            cudaErrorInvalidValue, {"needs 2"});
  must_fail(cu::update_node(exec, added,
                            [&](cu::Recorder& r) {
                              return cu::launch(r, one_block.cooperative(), add_to, length, 1, x);
                            }),
            cudaErrorInvalidValue, {"cooperativeness"});
  must_fail(cu::update_node(
                exec, added,
                [&](cu::Recorder& r) { return cu::launch(r, {1, 2048}, add_to, length, 1, x); }),
            cudaErrorInvalidValue, {"2048"});
  auto stranger = executable(stream, [&] { return add(stream, 1, x); });
  must_fail(cu::update_node(stranger, added, add_one), cudaErrorInvalidValue, {"not made from"});
  must_fail(cu::set_node_enabled(stranger, added, false), cudaErrorInvalidValue, {"not made from"});
  must_fail(cu::set_node_enabled(exec, host, false), cudaErrorNotSupported, {"host callback"});

  must(cu::set_node_enabled(exec, several, false));
  must(exec.launch(stream));
  CHECK(must(cu::to_vector(stream, z)) == all(12));
  CHECK(must(cu::to_vector(stream, y)) == all(0));
  CHECK(must(cu::read_element(stream, wide)).values[1] == 0);
  CHECK(called == 2);
  for (const bool enabled : {false, true}) {
    must(cu::set_node_enabled(exec, added, enabled));
    must(exec.launch(stream));
    CHECK(must(cu::to_vector(stream, z)) == all(enabled ? 12 : 2));
  }
  must(exec.update(graph));
  must(cu::update_node(exec, added, add_one));
  must(exec.launch(stream));
  CHECK(must(cu::to_vector(stream, y)) == all(2));
  auto raw = must(graph.instantiate({.raw_launches = true}));
  must_fail(cu::update_node(raw, added, add_one), cudaErrorIllegalState, {"raw launches"});
}

#if CUDA_VERSION >= 12080
TEST_CASE("a switch runs the body that a kernel chose, or none", "[builder][conditional][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto number = must(Ints::zeros(stream, 1));
  auto x = must(Ints::zeros(stream, length));
  const auto bodies = [&](const cu::StreamRef& s, cu::Selector selector) {
    return cu::capture_switch(s, selector, 30, [&](const cu::StreamRef& body, unsigned i) {
      return cu::launch(body, one_block, set_all, length, 100 + i, x);
    });
  };
  cu::GraphExec exec;
  if (GENERATE(false, true)) {
    auto builder = must(GraphBuilder::create());
    const cu::Selector selector = must(builder.make_selector());
    const BuilderNode chosen = must(builder.add_kernel({}, {1, 1}, choose, selector, number));
    must(builder.add({chosen}, [&](const cu::StreamRef& s) { return bodies(s, selector); }));
    exec = finished(builder);
  } else {
    exec = executable(stream, [&] {
      const cu::Selector selector = must(cu::Selector::create(stream));
      must(cu::launch(stream, {1, 1}, choose, selector, number));
      return bodies(stream, selector);
    });
  }
  for (const int chosen : {2, 0, 29, 30}) {
    must(cu::fill(stream, number, chosen));
    must(cu::fill(stream, x, 0));
    must(exec.launch(stream));
    CHECK(must(cu::to_vector(stream, x)) == all(chosen < 30 ? 100 + chosen : 0));
  }
  must_fail(cu::Selector::create(stream), cudaErrorIllegalState, {"not being captured"});
  must_fail(cu::capture(stream,
                        [&] {
                          return cu::capture_switch(stream, must(cu::Selector::create(stream)), 0,
                                                    [](const cu::StreamRef&, unsigned) {});
                        }),
            cudaErrorInvalidValue, {"at least 1 body"});
}
#endif

TEST_CASE("a built graph can loop", "[builder][conditional][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto left = must(Ints::zeros(stream, 1));
  auto x = must(Ints::zeros(stream, length));
  auto builder = must(GraphBuilder::create());
  const cu::Condition again = must(builder.make_condition({.initial = true}));
  must(builder.add({must(builder.add_fill({}, left, 5))}, [&](const cu::StreamRef& s) {
    return cu::capture_while(s, again, [&](const cu::StreamRef& body) {
      must(add(body, 2, x));
      return cu::launch(body, {1, 1}, count_down, again, left);
    });
  }));
  const auto graph = must(builder.finish());
  must(must(graph.instantiate()).launch(stream));
  CHECK(must(cu::to_vector(stream, x)) == all(10));
  must_fail(must(GraphBuilder::create()).add_graph({}, graph), cudaErrorNotSupported,
            {"conditional"});
}

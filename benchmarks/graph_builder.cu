// Adding nodes to a graph, and giving the nodes of an executable new buffers.

#include "support/gpu.hpp"

#include <culvert/graph/graph_builder.hpp>

namespace {

using namespace bench;
using Ints = cu::Buffer<int>;

constexpr int length = 64;

__global__ void add_to(int* values, int amount) { values[threadIdx.x] += amount; }

RawGraph empty_graph() {
  return RawGraph{[](cudaGraph_t* out) { return cudaGraphCreate(out, 0); }};
}

/// Calls `use(const cudaKernelNodeParams*)` for a launch of `add_to`.
template <class Use>
void with_parameters(int* values, int amount, Use use) {
  void* arguments[] = {&values, &amount};
  const cudaKernelNodeParams parameters{
      reinterpret_cast<void*>(add_to), dim3{1}, dim3{length}, 0, arguments, nullptr};
  must(use(&parameters));
}

// Each kind of node is added behind `last` in both ways, and leaves `result(nodes)` in `to`.

struct Kernels {
  static void add(cudaGraph_t graph, cudaGraphNode_t& last, const Ints&, Ints& to) {
    const cudaGraphNode_t after = last;
    with_parameters(to.data(), 1, [&](const cudaKernelNodeParams* parameters) {
      return cudaGraphAddKernelNode(&last, graph, &after, 1, parameters);
    });
  }
  static void add(cu::GraphBuilder& builder, cu::BuilderNode& last, const Ints&, Ints& to) {
    last = must(builder.add_kernel({last}, {1, length}, add_to, to, 1));
  }
  static int result(int nodes) { return nodes; }
  static constexpr const char* raw_name = "AddKernelNode";
};

struct Copies {
  static void add(cudaGraph_t graph, cudaGraphNode_t& last, const Ints& from, Ints& to) {
    const cudaGraphNode_t after = last;
    must(cudaGraphAddMemcpyNode1D(&last, graph, &after, 1, to.data(), from.data(), to.size_bytes(),
                                  cudaMemcpyDeviceToDevice));
  }
  static void add(cu::GraphBuilder& builder, cu::BuilderNode& last, const Ints& from, Ints& to) {
    last = must(builder.add_copy({last}, from, to));
  }
  static int result(int) { return 7; }
  static constexpr const char* raw_name = "AddMemcpyNode1D";
};

struct Fills {
  static void add(cudaGraph_t graph, cudaGraphNode_t& last, const Ints&, Ints& to) {
    const cudaGraphNode_t after = last;
    const cudaMemsetParams parameters{to.data(), 0, 5, sizeof(int), to.size(), 1};
    must(cudaGraphAddMemsetNode(&last, graph, &after, 1, &parameters));
  }
  static void add(cu::GraphBuilder& builder, cu::BuilderNode& last, const Ints&, Ints& to) {
    last = must(builder.add_fill({last}, to, 5));
  }
  static int result(int) { return 5; }
  static constexpr const char* raw_name = "AddMemsetNode";
};

/// Only the adding is timed. Each variant runs its first graph, to show that it has the work.
template <class Kind>
void add_chain(Report& report, int nodes) {
  const RawStream raw;
  const auto stream = must(cu::Stream::create());
  const auto from = must(Ints::filled(stream, length, 7));
  auto raw_to = must(Ints::zeros(stream, length));
  auto to = must(Ints::zeros(stream, length));
  finish(stream);
  Race race;
  const Time& by_hand = race.add([&, has_run = false]() mutable {
    const RawGraph graph = empty_graph();
    cudaGraphNode_t last = nullptr;
    must(cudaGraphAddEmptyNode(&last, graph.get(), nullptr, 0));
    const Time time = time_calls(nodes, [&] { Kind::add(graph.get(), last, from, raw_to); }, [] {});
    if (!std::exchange(has_run, true)) {
      const RawExec exec{graph};
      must(cudaGraphLaunch(exec.get(), raw.get()));
      finish(raw.get());
    }
    return time;
  });
  const Time& built = race.add([&, has_run = false]() mutable {
    Time time;
    {
      auto builder = must(cu::GraphBuilder::create());
      cu::BuilderNode last = must(builder.add_join({}));
      time = time_calls(nodes, [&] { Kind::add(builder, last, from, to); }, [] {});
      if (!std::exchange(has_run, true))
        must(must(must(builder.finish()).instantiate()).launch(stream));
    }
    must(cu::collect());  // Or the next round would pay for destroying this graph.
    return time;
  });
  race.run({.budget = 200ms, .least_rounds = 5, .warm_up_rounds = 1});
  const std::vector<int> expected(length, Kind::result(nodes));
  require(must(cu::to_vector(stream, to)) == expected &&
              must(cu::to_vector(stream, raw_to)) == expected,
          "a graph gave the wrong result");
  report.add({"add 1 of " + std::to_string(nodes) + " nodes", Kind::raw_name, by_hand.host,
              built.host, at_most(5)});
}

template <class Kind>
void add_chains(Report& report) {
  for (const int nodes : {100, 10'000}) add_chain<Kind>(report, nodes);
}

/// Two sets of buffers, which a variant's nodes take in turn.
struct BufferSets {
  BufferSets(const cu::StreamRef& stream, std::size_t nodes) {
    for (std::vector<Ints>& set : sets) {
      for (std::size_t i = 0; i < nodes; ++i) set.push_back(must(Ints::zeros(stream, length)));
    }
  }

  std::vector<Ints>& next() { return sets[turns++ % 2]; }

  /// Each turn must have added 1 to its own set.
  void check(const cu::StreamRef& stream) const {
    for (int set = 0; set < 2; ++set) {
      for (const Ints& buffer : sets[set]) {
        require(must(cu::read_element(stream, buffer)) == (turns + 1 - set) / 2,
                "a node did not get its new buffer");
      }
    }
  }

  std::vector<Ints> sets[2];
  int turns = 0;
};

void update(Report& report) {
  constexpr std::size_t count = 1000;
  const RawStream raw;
  const auto stream = must(cu::Stream::create());
  auto first = must(Ints::zeros(stream, length));
  BufferSets raw_buffers{stream, count};
  BufferSets buffers{stream, count};
  finish(stream);

  const RawGraph graph = empty_graph();
  auto builder = must(cu::GraphBuilder::create());
  cudaGraphNode_t raw_last = nullptr;
  must(cudaGraphAddEmptyNode(&raw_last, graph.get(), nullptr, 0));
  cu::BuilderNode last = must(builder.add_join({}));
  std::vector<cudaGraphNode_t> raw_nodes;
  std::vector<cu::BuilderNode> nodes;
  for (std::size_t i = 0; i < count; ++i) {
    Kernels::add(graph.get(), raw_last, first, first);
    raw_nodes.push_back(raw_last);
    Kernels::add(builder, last, first, first);
    nodes.push_back(last);
  }
  const RawExec raw_exec{graph};
  auto exec = must(must(builder.finish()).instantiate());

  const auto set_all = [&] {
    std::vector<Ints>& set = raw_buffers.next();
    for (std::size_t i = 0; i < count; ++i) {
      with_parameters(set[i].data(), 1, [&](const cudaKernelNodeParams* parameters) {
        return cudaGraphExecKernelNodeSetParams(raw_exec.get(), raw_nodes[i], parameters);
      });
    }
  };
  const auto update_all = [&] {
    std::vector<Ints>& set = buffers.next();
    for (std::size_t i = 0; i < count; ++i) {
      must(cu::update_node(exec, nodes[i], [&](cu::Recorder& node) {
        return cu::launch(node, {1, length}, add_to, set[i], 1);
      }));
    }
  };
  Race race;
  const Time& by_hand = race.add([&] {
    return time_calls(1, set_all, [&] {
      must(cudaGraphLaunch(raw_exec.get(), raw.get()));
      finish(raw.get());
    });
  });
  const Time& updated = race.add([&] {
    return time_calls(1, update_all, [&] {
      must(exec.launch(stream));
      finish(stream);
    });
  });
  race.run({.budget = 300ms, .least_rounds = 5, .warm_up_rounds = 2});
  raw_buffers.check(stream);
  buffers.check(stream);
  report.add({"give 1000 nodes new buffers", "KernelNodeSetParams", by_hand.host, updated.host,
              at_most(5)});
  report.add({"the same, and run the graph", "KernelNodeSetParams", by_hand.total, updated.total,
              at_most(5)});
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [](Report& report) {
    report.begin(open_gpu());
    report.section("kernel nodes", add_chains<Kernels>);
    report.section("copy nodes", add_chains<Copies>);
    report.section("fill nodes", add_chains<Fills>);
    report.section("updates", update);
  });
}

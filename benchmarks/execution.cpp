// Waking up after work, compiling, finding a kernel, updating a node and running a plan.
// links: nvrtc cufft

#include "support/gpu.hpp"

#include <culvert/graph/graph_builder.hpp>
#include <culvert/interop/cufft.hpp>
#include <culvert/interop/nvrtc.hpp>
#include <culvert/memory/read_back_async.hpp>

#include <atomic>
#include <future>

namespace {

using namespace bench;

/// PTX with `count` kernels called `space::k0(int*, int)` and so on, which store their second
/// argument.
std::string kernels(int count) {
  std::string ptx = ".version 8.0\n.target sm_75\n.address_size 64\n";
  for (int i = 0; i < count; ++i) {
    const std::string name = "k" + std::to_string(i);
    ptx += ".visible .entry _ZN5space" + std::to_string(name.size()) + name +
           "EPii(.param .u64 out, .param .u32 value) { .reg .b64 %a; .reg .b32 %v;"
           " ld.param.u64 %a, [out]; ld.param.u32 %v, [value]; st.u32 [%a], %v; ret; }\n";
  }
  return ptx;
}

struct Work {
  void launch(const cu::Target& target, int value = 1) {
    must(cu::launch(target, {1, 1}, store, out, value));
  }

  cu::Stream stream = must(cu::Stream::create());
  cu::Function<void(int*, int)> store =
      must(must(cu::Module::load(kernels(1))).function<void(int*, int)>("k0"));
  cu::Buffer<int> out = must(cu::Buffer<int>::zeros(stream, 1));
};

template <class Call>
auto each_of(int count, Call call) {
  return burst(count, call, [] {});
}

void wake_up(Report& report) {
  Work work;
  std::atomic<bool> woken{false};
  const auto spin = [&] {
    while (!woken.exchange(false)) {
    }
  };
  // The promise outlives its `set_value`, which may still be running when `get` returns.
  const auto by_promise = [&](auto arrange) {
    return each_of(50, [&, arrange] {
      const auto promise = std::make_shared<std::promise<void>>();
      auto future = promise->get_future();
      work.launch(work.stream);
      arrange([promise](const auto&...) { promise->set_value(); });
      future.get();
    });
  };
  const auto by_host_function = [&](const auto& set) { must(cu::launch_host(work.stream, set)); };
  Race race;
  const Time& promised = race.add(by_promise(by_host_function));
  const Time& again = race.add(by_promise(by_host_function));
  const Time& waited = race.add(each_of(50, [&] {
    work.launch(work.stream);
    must(must(cu::when_done(work.stream)).wait());
  }));
  const Time& read = race.add(each_of(50, [&] {
    work.launch(work.stream, 7);
    require(must(must(cu::read_element_async(work.stream, work.out)).wait()) == 7, "a wrong value");
  }));
  const Time& continued = race.add(each_of(50, [&] {
    work.launch(work.stream);
    must(must(cu::when_done(work.stream)).then([&](const cu::Result<void>&) { woken = true; }));
    spin();
  }));
  const Time& called = race.add(each_of(50, [&] {
    work.launch(work.stream);
    must(cu::launch_host(work.stream, [&] { woken = true; }));
    spin();
  }));
  const Time& relayed = race.add(
      by_promise([&](const auto& set) { must(must(cu::when_done(work.stream)).then(set)); }));
  race.run({1500ms});

  const char* const baseline = "launch_host, promise";
  report.add({"launch to the end of wait", baseline, promised.host, waited.host, faster(1.5)});
  report.add({"launch to a continuation", baseline, promised.host, continued.host, faster(1.5)});
  report.add({"the same", "launch to launch_host", called.host, continued.host});
  report.add({"launch to a promise set by a continuation", baseline, promised.host, relayed.host});
  report.add({"launch to a value read back", baseline, promised.host, read.host});
  report.add_noise(baseline, promised.host, again.host);
}

void compile(Report& report, const std::string& what, const std::string& source) {
  const auto folder = std::filesystem::temp_directory_path() /
                      ("culvert-" + std::to_string(std::random_device{}()));
  const cu::detail::ScopeExit remove{[&] { std::filesystem::remove_all(folder); }};
  cu::CompileOptions options{.flags = {"-I" CUDA_INCLUDE}, .cache = {.folder = folder}};
#if CUDART_VERSION >= 12090
  options.flags.emplace_back("--no-cache");  // The driver's own.
#endif
  must(cu::Program::compile(source, options));
  const auto time = [&](bool cached) {
    return [&, cached] {
      options.cache.enabled = cached;
      return time_calls(
          1,
          [&] {
            require(must(cu::Program::compile(source, options)).was_cached() == cached, "a miss");
          },
          [] {});
    };
  };
  Race race;
  const Time& compiled = race.add(time(false));
  const Time& found = race.add(time(true));
  race.run({.budget = 500ms, .least_rounds = 5, .warm_up_rounds = 1});
  report.add({"cache hit, " + what, "NVRTC", compiled.host, found.host, faster(20)});
}

void look_up(Report& report) {
  const auto loaded = must(cu::Module::load(kernels(1000)));
  Race race;
  const Time& by_symbol =
      race.add(each_of(20, [&] { must(loaded.function("_ZN5space4k999EPii")); }));
  const Time& by_name = race.add(each_of(20, [&] { must(loaded.function("k999")); }));
  race.run({200ms});
  report.add({"find 1 of 1,000 kernels by name", "by its symbol", by_symbol.host, by_name.host});
}

void update(Report& report) {
  Work work;
  auto builder = must(cu::GraphBuilder::create());
  std::vector<cu::BuilderNode> last;
  for (int i = 0; i < 100; ++i)
    last = {must(builder.add_kernel(last, {1, 1}, work.store, work.out, i))};
  const auto graph = must(builder.finish());
  auto exec = must(graph.instantiate());
  auto whole = must(graph.instantiate());
  Race race;
  const Time& updated = race.add(each_of(5, [&] { must(whole.update(graph)); }));
  const Time& patched = race.add(each_of(50, [&] {
    must(cu::update_node(exec, last[0], [&](cu::Recorder& recorder) { work.launch(recorder); }));
  }));
  race.run({100ms});
  report.add({"update 1 of 100 nodes", "GraphExec::update", updated.host, patched.host});
}

void build(Report& report, int nodes) {
  Work work;
  const auto capture = [&] {
    must(cu::capture(work.stream, [&] {
      for (int i = 0; i < nodes; ++i) work.launch(work.stream);
    }));
  };
  const auto add = [&] {
    auto builder = must(cu::GraphBuilder::create());
    std::vector<cu::BuilderNode> last;
    for (int i = 0; i < nodes; ++i)
      last = {must(builder.add_kernel(last, {1, 1}, work.store, work.out, i))};
  };
  Race race;
  const Time& captured = race.add([&] { return time_calls(1, capture, [] {}); });
  const Time& built = race.add([&] { return time_calls(1, add, [] {}); });
  race.run({.budget = 100ms, .least_rounds = 3, .warm_up_rounds = 1});
  report.add({"add 1 of " + std::to_string(nodes) + " nodes", "capture", captured.host / nodes,
              built.host / nodes});
}

void transform(Report& report) {
  constexpr int n = 4096;
  const auto resources = must(cu::Resources::create());
  auto x = must(cu::Buffer<float2>::zeros(resources, n));
  must(resources.sync_stream());
  const RawStream raw;
  cufftHandle plan = 0;
  must(cu::check(cufftPlan1d(&plan, n, CUFFT_C2C, 1)));
  const auto owner = must(cu::ForeignHandle<cufftHandle>::adopt(plan, cufftDestroy));
  must(cu::check(cufftSetStream(plan, raw.get())));
  const auto kept = must(cu::fft_plan<float2>(resources, {.sizes = {n}}));
  const auto wait = [&] { finish(resources.stream()); };
  Race race;
  const Time& plain = race.add(burst(
      100, [&] { must(cu::check(cufftExecC2C(plan, x.data(), x.data(), CUFFT_FORWARD))); },
      [&] { finish(raw.get()); }));
  const Time& ours = race.add(burst(100, [&] { must(kept.forward(resources, x, x)); }, wait));
  const Time& asked = race.add(burst(
      100,
      [&] { must(must(cu::fft_plan<float2>(resources, {.sizes = {n}})).forward(resources, x, x)); },
      wait));
  race.run({300ms});
  report.add({"enqueue an FFT", "cufftExecC2C", plain.host, ours.host});
  report.add({"the same, asking for its plan", "cufftExecC2C", plain.host, asked.host});
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [](Report& report) {
    report.begin(open_gpu());
    report.section("wake-up", wake_up);
    report.section("compilation", [](Report& r) {
      compile(r, "a small kernel", "__global__ void k(float* x) { x[threadIdx.x] = sinf(x[0]); }");
      compile(r, "with cuda_fp16.h",
              "#include <cuda_fp16.h>\n__global__ void k(__half* x) { x[1] = hsin(x[0]); }");
    });
    report.section("names", look_up);
    report.section("nodes", [](Report& r) {
      update(r);
      for (const int nodes : {100, 1000, 5000}) build(r, nodes);
    });
    report.section("plans", transform);
  });
}

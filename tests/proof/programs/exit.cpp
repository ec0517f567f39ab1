// Leaves owners to static destruction. The argument says in what state: see exit_test.cpp.

#include "support/kernels.hpp"

#include <culvert/culvert.hpp>

#include <cstdlib>
#include <optional>
#include <string_view>

namespace cu = culvert;

namespace {

struct Owners {
  cu::Result<void> start() {
    CULVERT_ASSIGN(stream, cu::Stream::create());
    CULVERT_ASSIGN(event, cu::Event::create());
    CULVERT_ASSIGN(const auto pool, cu::PoolResource::create());
    CULVERT_ASSIGN(device, cu::Buffer<int>::zeros(stream, 64, pool));
    CULVERT_ASSIGN(pinned, cu::PinnedBuffer<int>::zeros(64));
    CULVERT_ASSIGN(managed, cu::ManagedBuffer<int>::zeros(64));
    const auto step = [&]() -> cu::Result<void> {
      CULVERT_TRY(cu::launch(stream, {1, 64}, testing::mix, 64, 1, pinned, managed, device));
      return cu::launch_host(stream, [kept = device.share()] {});
    };
    CULVERT_ASSIGN(graph, cu::capture(stream, step));
    CULVERT_ASSIGN(exec, graph.instantiate({.raw_launches = true}));
    CULVERT_TRY(exec.launch(stream));
    CULVERT_TRY(step());
    return event.record(stream);
  }

  cu::Stream stream;
  cu::Event event;
  cu::Buffer<int> device;
  cu::PinnedBuffer<int> pinned;
  cu::ManagedBuffer<int> managed;
  cu::Graph graph;
  cu::GraphExec exec;
  std::optional<cu::Capture> capture;
  std::optional<cu::Enqueue> scope;
};

Owners early;  // Destroyed after the CUDA runtime.

cu::Result<void> run(std::string_view state) {
  CULVERT_TRY(early.start());
  static Owners late;  // Destroyed before it.
  thread_local Owners local;
  CULVERT_TRY(late.start());
  CULVERT_TRY(local.start());
  if (state == "idle") return cu::check(cudaDeviceSynchronize());
  if (state == "reset") return cu::check(cudaDeviceReset());
  if (state == "faulted") {
    CULVERT_TRY(cu::launch(early.stream, {1, 1}, testing::fault));
    if (early.stream.synchronize()) return cu::Error{cudaErrorUnknown, "making a fault"};
  }
  if (state == "capturing") {
    for (Owners* owners : {&early, &late}) {
      CULVERT_ASSIGN(auto capture, cu::Capture::begin(owners->stream));
      CULVERT_ASSIGN(auto scope, cu::Enqueue::begin(owners->stream, {cu::reads(owners->device)}));
      owners->capture.emplace(std::move(capture));
      owners->scope.emplace(std::move(scope));
    }
  }
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  const auto outcome = run(argc > 1 ? argv[1] : "busy");
  if (!outcome) cu::print_error(outcome.error());
  return outcome ? EXIT_SUCCESS : EXIT_FAILURE;
}

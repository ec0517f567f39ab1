// scripts/check-toolchains compiles this file with each compiler and dialect.

#include "every_layer.hpp"

#include <culvert/format.hpp>

namespace cu = culvert;

namespace {

using AddStep = cu::Function<void(int, int*)>;

/// Three steps: one plain, one that builds a graph, and one that launches it again.
cu::Result<void> add_by_replay(const cu::Resources& resources, const AddStep& add_step,
                               cu::Buffer<int>& buffer) {
  CULVERT_ASSIGN(const auto config, cu::occupancy_config(add_step, buffer.size()));
  cu::Replay replay{resources.stream(), {.dependencies = cu::Dependencies::from_data}};
  for (int round = 0; round < 3; ++round) {
    CULVERT_TRY(replay.run([&](cu::Recorder& recorder) {
      return cu::launch(recorder, config, add_step, buffer.size(), buffer);
    }));
  }
  return {};
}

/// Takes the values through an image in the workspace, on a worker, and leaves them as they were.
cu::Result<void> round_trip(const cu::Resources& resources, cu::Buffer<int>& buffer) {
  CULVERT_ASSIGN(auto fork, resources.fork(1));
  CULVERT_ASSIGN(auto rows, cu::Buffer2D<int>::uninitialized(fork[0], 1, buffer.size(),
                                                             resources.workspace()));
  CULVERT_TRY(cu::fill(fork[0], rows, -1));
  CULVERT_TRY(cu::copy(fork[0], buffer, rows));
  CULVERT_TRY(cu::copy(fork[0], rows, buffer));
  CULVERT_ASSIGN(const auto done, cu::Flag::create());
  CULVERT_TRY(cu::write_value(fork[0], done, 1));
  CULVERT_TRY(fork.join());
  return cu::wait_value(resources, done, 1);
}

}  // namespace

cu::Result<std::vector<int>> add_steps(std::span<const std::byte> image,
                                       const std::vector<int>& values) {
  CULVERT_ASSIGN(const auto kernels, cu::Module::load(image));
  CULVERT_ASSIGN(const auto add_step, kernels.function<void(int, int*)>("add_step"));

  CULVERT_ASSIGN(const auto stream, cu::Stream::create());
  CULVERT_ASSIGN(auto buffer, cu::Buffer<int>::from(stream, values));
  const auto config = cu::LaunchConfig::for_elements(buffer.size());
  const auto step = [&](const cu::StreamRef& on) {
    return cu::launch(on, config, add_step, buffer.size(), buffer);
  };
  CULVERT_TRY(step(stream));

  CULVERT_ASSIGN(const auto resources, cu::Resources::with_stream(stream));
  CULVERT_TRY(add_by_replay(resources, add_step, buffer));
  CULVERT_TRY(round_trip(resources, buffer));

  const auto step_if_set = [&]() -> cu::Result<void> {
    CULVERT_ASSIGN(const auto set, cu::Condition::create(stream, {.initial = true}));
    return cu::capture_if(stream, set, step);
  };
  CULVERT_ASSIGN(const auto graph, cu::capture(stream, step_if_set));
  CULVERT_ASSIGN(const auto exec, graph.instantiate());
  CULVERT_TRY(exec.launch(stream));

  CULVERT_ASSIGN(auto done, cu::Event::create());
  CULVERT_TRY(done.record(stream));
  CULVERT_ASSIGN(const auto reader, cu::Stream::create());
  CULVERT_TRY(reader.wait(done));
  CULVERT_TRY(cu::launch_host(reader, [owner = buffer.share()] {}));
#if __has_include(<format>)
  const cu::NamedScope scope{std::format("reading {:>8}", buffer)};
#endif
  return cu::to_vector(reader, buffer);
}

// scripts/check-toolchains compiles this file with each compiler and dialect.

#include "every_layer.hpp"

#include <culvert/kernel/module.hpp>

namespace cu = culvert;

cu::Result<std::vector<int>> add_steps(std::span<const std::byte> image,
                                       const std::vector<int>& values) {
  CULVERT_ASSIGN(const auto kernels, cu::Module::load(image));
  CULVERT_ASSIGN(const auto add_step, kernels.function<void(int, int*)>("add_step"));

  CULVERT_ASSIGN(const auto stream, cu::Stream::create());
  CULVERT_ASSIGN(auto buffer, cu::Buffer<int>::from(stream, values));
  const auto config = cu::LaunchConfig::for_elements(buffer.size());
  const auto step = [&] { return cu::launch(stream, config, add_step, buffer.size(), buffer); };
  CULVERT_TRY(step());

  CULVERT_ASSIGN(const auto graph, cu::capture(stream, step));
  CULVERT_ASSIGN(const auto exec, graph.instantiate());
  CULVERT_TRY(exec.launch(stream));

  CULVERT_ASSIGN(auto done, cu::Event::create());
  CULVERT_TRY(done.record(stream));
  CULVERT_ASSIGN(const auto reader, cu::Stream::create());
  CULVERT_TRY(reader.wait(done));
  CULVERT_TRY(cu::launch_host(reader, [owner = buffer.share()] {}));
  return cu::to_vector(reader, buffer);
}

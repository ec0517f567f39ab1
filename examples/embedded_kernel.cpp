// Plain C++ that runs a kernel: culvert_embed_kernels compiles kernels/embedded_kernel.cu, and
// links it in as bytes.

#include "embedded_kernel_kernels.hpp"

#include <culvert/culvert.hpp>

#include <cstddef>
#include <cstdio>
#include <vector>

namespace cu = culvert;

namespace {

cu::Result<bool> run() {
  CULVERT_ASSIGN(const auto stream, cu::Stream::create());
  CULVERT_ASSIGN(const auto kernels, cu::Module::load(embedded_kernel_kernels()));
  CULVERT_ASSIGN(const auto filter, kernels.function<void(int, const float*, float*)>("filter"));
  CULVERT_ASSIGN(const auto taps, kernels.variable<float>("taps"));

  // The second difference of the squares is 2 everywhere.
  std::vector<float> squares(1000);
  for (std::size_t i = 0; i < squares.size(); ++i) squares[i] = static_cast<float>(i * i);
  CULVERT_TRY(cu::copy(stream, std::vector<float>{1, -2, 1}, taps));
  CULVERT_ASSIGN(const auto in, cu::Buffer<float>::from(stream, squares));
  CULVERT_ASSIGN(auto out, cu::Buffer<float>::uninitialized(stream, in.size() - 2));
  CULVERT_TRY(
      cu::launch(stream, cu::LaunchConfig::for_elements(out.size()), filter, out.size(), in, out));

  CULVERT_ASSIGN(const auto differences, cu::to_vector(stream, out));
  const bool right = differences == std::vector<float>(out.size(), 2);
  std::printf("%s: %s\n", filter.name().c_str(), right ? "right" : "WRONG");
  return right;
}

}  // namespace

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }
  const cu::Result<bool> right = run();
  if (!right) std::printf("%s\n", right.error().message().c_str());
  return right && *right ? 0 : 1;
}

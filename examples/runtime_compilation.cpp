// Evaluates a formula that is known only at run time, by compiling a kernel for it.
// links: nvrtc

#include <culvert/culvert.hpp>
#include <culvert/interop/nvrtc.hpp>

#include <cstdio>
#include <string>
#include <vector>

namespace cu = culvert;

namespace {

constexpr const char* source = R"(
template <class T>
__global__ void tabulate(int n, T* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const T x = i;
  if (i < n) out[i] =
#include "formula"
  ;
}
)";

cu::Result<std::vector<double>> tabulate(const cu::Stream& stream, const std::string& formula,
                                         int n) {
  CULVERT_ASSIGN(const auto compiled,
                 cu::compile_module(source, {.headers = {{"formula", formula}},
                                             .instances = {"tabulate<double>"}}));
  CULVERT_ASSIGN(const auto kernel, compiled.function<void(int, double*)>("tabulate<double>"));
  CULVERT_ASSIGN(const auto config, cu::occupancy_config(kernel, n));
  CULVERT_ASSIGN(auto values, cu::Buffer<double>::uninitialized(stream, n));
  CULVERT_TRY(cu::launch(stream, config, kernel, n, values));
  return cu::to_vector(stream, values);
}

cu::Result<bool> run() {
  CULVERT_ASSIGN(const auto stream, cu::Stream::create());
  CULVERT_ASSIGN(const auto values, tabulate(stream, "x * (x + 1) / 2", 1001));
  std::printf("x * (x + 1) / 2 at 1000 is %g\n", values.back());

  const auto mistyped = tabulate(stream, "x * (y + 1) / 2", 1001);
  if (!mistyped) std::printf("A mistyped formula gives:\n%s\n", mistyped.error().cause().c_str());
  return values.back() == 500500 && !mistyped;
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

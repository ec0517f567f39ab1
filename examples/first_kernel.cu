// y = a * x + y: once as a launch, and once more from a graph.

#include <culvert/culvert.hpp>

#include <cstdio>
#include <vector>

namespace cu = culvert;

__global__ void saxpy(int n, float a, const float* x, float* y) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < n) y[i] += a * x[i];
}

cu::Result<void> run(const std::vector<float>& xs, std::vector<float>& ys) {
  CULVERT_ASSIGN(auto stream, cu::Stream::create());
  CULVERT_ASSIGN(auto x, cu::Buffer<float>::from(stream, xs));
  CULVERT_ASSIGN(auto y, cu::Buffer<float>::from(stream, ys));

  const auto config = cu::LaunchConfig::for_elements(x.size());
  const auto step = [&] { return cu::launch(stream, config, saxpy, x.size(), 2.0f, x, y); };
  CULVERT_TRY(step());

  CULVERT_ASSIGN(auto graph, cu::capture(stream, step));
  CULVERT_ASSIGN(auto exec, graph.instantiate());
  CULVERT_TRY(exec.launch(stream));

  CULVERT_TRY(cu::copy(stream, y, ys));  // source, then destination
  return stream.synchronize();
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }

  const std::vector<float> xs(1'000'000, 1.5f);
  std::vector<float> ys(xs.size(), 1.0f);
  if (const auto result = run(xs, ys); !result) {
    std::printf("%s\n", result.error().message().c_str());
    return 1;
  }

  const bool right = ys == std::vector<float>(xs.size(), 7.0f);
  std::printf("y = %g after two steps: %s\n", static_cast<double>(ys.back()),
              right ? "right" : "WRONG");
  return right ? 0 : 1;
}

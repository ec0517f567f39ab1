// Errors both ways: as values to inspect and pass on, and as exceptions. Needs no nvcc.

#include <culvert/culvert.hpp>

#include <cstddef>
#include <cstdio>
#include <vector>

namespace cu = culvert;

// As values: handle the error that you expect, and pass the others on.
cu::Result<cu::Buffer<float>> make_workspace(const cu::Stream& stream, std::size_t wanted,
                                             std::size_t least) {
  auto roomy = cu::Buffer<float>::uninitialized(stream, wanted);
  if (roomy || roomy.error() != cudaErrorMemoryAllocation) return roomy;
  std::printf("Making do with less, as %s\n", roomy.error().message().c_str());
  return cu::Buffer<float>::uninitialized(stream, least);
}

cu::Result<bool> run_with_values() {
  CULVERT_ASSIGN(auto stream, cu::Stream::create());
  CULVERT_ASSIGN(auto workspace, make_workspace(stream, std::size_t{1} << 48, 1024));
  CULVERT_TRY(cu::fill(stream, workspace, 0.5f));
  CULVERT_TRY(cu::check(cudaStreamSynchronize(stream.native())));  // a raw call of your own
  CULVERT_ASSIGN(const auto values, cu::to_vector(stream, workspace));
  return values == std::vector<float>(1024, 0.5f);
}

// As exceptions: value() gives the value or throws.
bool run_with_exceptions() {
  const auto stream = cu::Stream::create().value();
  auto window = cu::Buffer<float>::from(stream, {1.0f, 2.0f, 3.0f}).value();
  const std::vector<float> too_many(4, 9.0f);
  try {
    cu::copy(stream, too_many, window).value();
    return false;
  } catch (const cu::BadResultAccess<>& thrown) {
    if (thrown.error().is_sticky()) throw;  // The GPU is lost to this process.
    std::printf("Keeping the old values, as %s\n", thrown.what());
  }
  return cu::to_vector(stream, window).value() == std::vector{1.0f, 2.0f, 3.0f};
}

int main() try {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }

  const bool right = run_with_values().value() && run_with_exceptions();
  std::printf("Recovered from both errors: %s\n", right ? "right" : "WRONG");
  return right ? 0 : 1;
} catch (const std::exception& thrown) {
  std::printf("%s\n", thrown.what());
  return 1;
}

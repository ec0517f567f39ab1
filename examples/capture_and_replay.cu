// The histogram of each frame of a video. The steps are captured once, and each frame then costs
// one graph launch.

#include <culvert/culvert.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <random>

namespace cu = culvert;

constexpr int levels = 256;

__global__ void count_levels(cu::Span<const std::uint8_t> pixels, int* counts) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < pixels.size()) atomicAdd(&counts[pixels[i]], 1);
}

cu::Result<cu::GraphExec> make_pipeline(const cu::Stream& stream,
                                        const cu::PinnedBuffer<std::uint8_t>& frame,
                                        cu::PinnedBuffer<int>& histogram) {
  const auto steps = [&]() -> cu::Result<void> {
    // Allocated now, and filled at every launch. The graph keeps both after their owners are gone.
    CULVERT_ASSIGN(const auto pixels, cu::Buffer<std::uint8_t>::from(stream, frame));
    CULVERT_ASSIGN(auto counts, cu::Buffer<int>::zeros(stream, levels));
    const auto config = cu::LaunchConfig::for_elements(pixels.size());
    CULVERT_TRY(cu::launch(stream, config, count_levels, pixels, counts));
    return cu::copy(stream, counts, histogram);
  };
  CULVERT_ASSIGN(const auto graph, cu::capture(stream, steps));
  return graph.instantiate();
}

cu::Result<int> count_right_histograms(int frames) {
  CULVERT_ASSIGN(const auto stream, cu::Stream::create());
  CULVERT_ASSIGN(auto frame, cu::PinnedBuffer<std::uint8_t>::uninitialized(320 * 240));
  CULVERT_ASSIGN(auto histogram, cu::PinnedBuffer<int>::uninitialized(levels));
  CULVERT_ASSIGN(const auto pipeline, make_pipeline(stream, frame, histogram));

  std::minstd_rand camera;
  int right = 0;
  for (int i = 0; i < frames; ++i) {
    for (std::uint8_t& pixel : frame) pixel = static_cast<std::uint8_t>(camera());
    CULVERT_TRY(pipeline.launch(stream));
    CULVERT_TRY(stream.synchronize());

    std::array<int, levels> expected{};
    for (const std::uint8_t pixel : frame) ++expected[pixel];
    right += std::equal(expected.begin(), expected.end(), histogram.begin());
  }
  return right;
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }

  constexpr int frames = 50;
  const auto right = count_right_histograms(frames);
  if (!right) {
    std::printf("%s\n", right.error().message().c_str());
    return 1;
  }
  std::printf("%d of %d histograms are right\n", *right, frames);
  return *right == frames ? 0 : 1;
}

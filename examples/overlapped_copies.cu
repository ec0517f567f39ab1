// Takes the square roots of a large host array, chunk by chunk. Three streams take turns, so one
// chunk goes up while another is computed and a third comes back.

#include <culvert/culvert.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <numeric>

namespace cu = culvert;

__global__ void take_roots(cu::Span<float> values) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < values.size()) values[i] = sqrtf(values[i]);
}

// Copies overlap with kernels only from and to pinned memory.
cu::Result<void> take_all_roots(cu::PinnedBuffer<float>& values) {
  constexpr std::size_t chunk_size = 1 << 20;
  std::array<cu::Stream, 3> streams;
  for (cu::Stream& stream : streams) {
    CULVERT_ASSIGN(stream, cu::Stream::create());
  }

  for (std::size_t start = 0; start < values.size(); start += chunk_size) {
    const cu::Stream& stream = streams[start / chunk_size % streams.size()];
    const std::size_t size = std::min(chunk_size, values.size() - start);
    CULVERT_ASSIGN(const auto on_host, values.subspan(start, size));
    CULVERT_ASSIGN(auto chunk, cu::Buffer<float>::from(stream, on_host));
    CULVERT_TRY(cu::launch(stream, cu::LaunchConfig::for_elements(size), take_roots, chunk));
    CULVERT_TRY(cu::copy(stream, chunk, on_host));
  }  // Destroying `chunk` does not wait. Its memory serves the stream's next chunk.

  for (const cu::Stream& stream : streams) CULVERT_TRY(stream.synchronize());
  return {};
}

cu::Result<std::size_t> count_wrong_roots(std::size_t size) {
  CULVERT_ASSIGN(auto values, cu::PinnedBuffer<float>::uninitialized(size));
  std::iota(values.begin(), values.end(), 0.0f);
  CULVERT_TRY(take_all_roots(values));

  std::size_t wrong = 0;
  for (std::size_t i = 0; i < size; ++i) wrong += values[i] != std::sqrt(static_cast<float>(i));
  return wrong;
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }

  constexpr std::size_t size = 10'000'000;
  const auto wrong = count_wrong_roots(size);
  if (!wrong) {
    std::printf("%s\n", wrong.error().message().c_str());
    return 1;
  }
  std::printf("%zu of %zu square roots are wrong\n", *wrong, size);
  return *wrong == 0 ? 0 : 1;
}

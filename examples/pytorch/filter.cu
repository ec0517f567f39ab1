// The Culvert half. Nothing here asks whether torch is capturing the stream: if so, torch's graph
// keeps the taps alive, however often they are replaced afterwards.

#include "filter.hpp"

#include <culvert/core/check.hpp>
#include <culvert/core/collect.hpp>
#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>

#include <mutex>
#include <span>
#include <stdexcept>

namespace cu = culvert;

namespace fir {
namespace {

__global__ void convolve(cu::Span<const float> taps, const float* x, float* y, std::size_t size) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= size) return;
  float sum = 0;
  for (std::size_t k = 0; k < taps.size() && k <= i; ++k) sum += taps[k] * x[i - k];
  y[i] = sum;
}

std::mutex mutex;  // Operators run without Python's lock.
cu::Buffer<float> current_taps;

}  // namespace

void set_taps(cudaStream_t stream, const float* taps, std::size_t count) {
  const std::scoped_lock lock{mutex};
  current_taps =
      cu::Buffer<float>::from(stream, std::span{taps, count}, cu::builtin_pool().value()).value();
}

void filter(cudaStream_t stream, const float* x, float* y, std::size_t size) {
  const std::scoped_lock lock{mutex};
  if (current_taps.empty() || current_taps.device().value() != cu::Device::current().value()) {
    throw std::logic_error{"this device has no taps: call set_taps first"};
  }
  // Tensors go as raw pointers, since torch looks after their memory.
  cu::launch(stream, cu::LaunchConfig::for_elements(size), convolve, current_taps, x, y, size)
      .value();
}

std::size_t bytes_in_use() {
  cu::collect().value();
  cu::check(cudaDeviceSynchronize()).value();
  return cu::builtin_pool().value()->usage().value().used;
}

}  // namespace fir

#include "units.hpp"

namespace separable {

__device__ void square_at(cu::Span<int> values, unsigned index);

__global__ void square_each(cu::Span<int> values) { square_at(values, threadIdx.x); }

cu::Result<void> square(const cu::Stream& stream, cu::Buffer<int>& values) {
  return cu::launch(stream, cu::LaunchConfig{1, values.size()}, square_each, values);
}

}  // namespace separable

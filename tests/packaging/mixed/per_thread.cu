#include "units.hpp"

namespace per_thread {
namespace {

__global__ void increment_each(int* values) { ++values[threadIdx.x]; }

}  // namespace

cudaStream_t null_as_reference() { return cu::StreamRef{cudaStream_t{}}.native(); }

std::string null_as_target() { return cu::to_string(cu::Target{cudaStream_t{}}); }

cu::Result<void> increment(cu::Buffer<int>& values) {
  return cu::launch(cudaStream_t{}, cu::LaunchConfig{1, values.size()}, increment_each, values);
}

}  // namespace per_thread

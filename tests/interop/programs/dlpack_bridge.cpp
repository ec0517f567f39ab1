// The Culvert half of dlpack_torch.py, which calls it through ctypes. An error ends the process.

#include "../dlpack_abi.hpp"

#include <culvert/core/collect.hpp>
#include <culvert/interop/dlpack.hpp>
#include <culvert/memory/buffer_2d.hpp>
#include <culvert/memory/default_resource.hpp>
#include <culvert/stream/launch_host.hpp>

#include <chrono>
#include <thread>

namespace cu = culvert;
using namespace std::chrono_literals;

namespace {

const cu::Stream& own_stream() {
  static const cu::Stream stream = cu::Stream::create().value();
  return stream;
}

void hold_up() {
  cu::launch_host(own_stream(), [] { std::this_thread::sleep_for(100ms); }).value();
}

/// Padded rows of `value`, which is written only after a while.
template <class Managed>
Managed* lend(int width, int height, float value, cudaStream_t consumer) {
  auto rows = cu::Buffer2D<float>::zeros(own_stream(), width, height).value();
  hold_up();
  cu::fill(own_stream(), rows, value).value();
  return cu::to_dlpack<Managed>(own_stream(), rows, consumer).value();
}

/// Copies a tensor's floats to `copy`, which is device memory, after a while.
template <class Managed>
void take(Managed* tensor, cudaStream_t ready, float* copy) {
  const auto taken = cu::from_dlpack<float>(ready, tensor).value();
  hold_up();
  cu::copy(own_stream(), taken, cu::Span{copy, taken.size()}).value();
}

}  // namespace

extern "C" {

void* bridge_lend(int versioned, int width, int height, float value, cudaStream_t consumer) {
  if (versioned != 0) return lend<dlpack::Versioned>(width, height, value, consumer);
  return lend<dlpack::Legacy>(width, height, value, consumer);
}

void bridge_take(int versioned, void* tensor, cudaStream_t ready, float* copy) {
  if (versioned != 0) return take(static_cast<dlpack::Versioned*>(tensor), ready, copy);
  take(static_cast<dlpack::Legacy*>(tensor), ready, copy);
}

/// Waits for Culvert's work and releases, and gives the bytes that its buffers still have.
std::size_t bridge_finish() {
  own_stream().synchronize().value();
  cu::collect().value();
  return cu::builtin_pool().value()->usage().value().used;
}
}

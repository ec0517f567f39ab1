// Three common bugs, and what Culvert says about each. CULVERT_CHECK=all in the environment does
// the same as the call to set_checks. With CULVERT_TRACE=trace.json it also writes a trace.

#include <culvert/culvert.hpp>
#include <culvert/diagnostics/timing.hpp>

#include <atomic>
#include <iostream>

namespace cu = culvert;

__device__ int thread_index() { return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); }

__global__ void produce(int n, float* out) {
  if (thread_index() < n) out[thread_index()] = static_cast<float>(thread_index());
}

__global__ void halve(int n, const float* in, float* out) {
  if (thread_index() <= n) out[thread_index()] = in[thread_index() % n] / 2;  // One too many.
}

__global__ void gather(int n, long long stride, const float* in, float* out) {
  if (thread_index() < n) out[thread_index()] = in[thread_index() * stride];
}

std::atomic<int> reports{0};

cu::Result<void> run() {
  constexpr int n = 1000;
  const auto config = cu::LaunchConfig::for_elements(n);
  CULVERT_ASSIGN(const auto first, cu::Stream::create());
  CULVERT_ASSIGN(const auto second, cu::Stream::create());
  CULVERT_ASSIGN(auto x, cu::Buffer<float>::zeros(first, n));
  CULVERT_ASSIGN(auto y, cu::Buffer<float>::zeros(second, n));

  std::cout << "1. A missing wait\n";
  CULVERT_TRY(cu::launch(first, config, produce, n, x));
  CULVERT_TRY(cu::launch(second, config, gather, n, 1, x, y));  // Needs second.wait(first).
  CULVERT_TRY(first.synchronize());
  CULVERT_TRY(second.synchronize());

  std::cout << "\n2. A write past the end\n";
  CULVERT_TRY(cu::launch(first, config, halve, n, x, y));
  CULVERT_TRY(first.synchronize());

  std::cout << "\nThe time so far\n";
  CULVERT_ASSIGN(const auto table, cu::work_times());
  for (const cu::WorkTime& row : table) std::cout << "  " << row << '\n';

  std::cout << "\n3. An illegal address, among innocent launches\n";
  CULVERT_TRY(cu::launch(first, config, produce, n, x));
  CULVERT_TRY(cu::launch(first, config, gather, n, 1LL << 32, x, y));
  CULVERT_TRY(cu::launch(first, config, produce, n, x));
  return first.synchronize();
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::cout << "This example needs a GPU: " << devices.error().cause() << '\n';
    return 77;
  }
  cu::set_checks(cu::Checks::all());
  cu::set_error_handler([](const cu::Error& error) {
    std::cout << error << '\n';
    ++reports;
  });
  cu::start_timing().value();

  const cu::Result<void> outcome = run();
  if (!outcome) std::cout << outcome.error() << '\n';
  const bool named = !outcome && outcome.error().cause().find("gather") != std::string::npos;
  return named && reports == 2 ? 0 : 1;
}

#include "support/kernels.hpp"

namespace testing {
namespace {

template <class Visit>
__device__ void each(int n, Visit visit) {
  const auto step = static_cast<int>(gridDim.x * blockDim.x);
  for (auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); i < n; i += step) visit(i);
}

__device__ unsigned bits(int value) { return static_cast<unsigned>(value); }

__device__ unsigned long long nanoseconds() {
  unsigned long long now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

template <class... Kernels>
void load(Kernels... kernels) {
  cudaFuncAttributes attributes{};
  (cudaFuncGetAttributes(&attributes, kernels), ...);
}

}  // namespace

__global__ void do_nothing() {}

__global__ void set_all(int n, int value, int* out) {
  each(n, [=](int i) { out[i] = value; });
}

__global__ void add_to(int n, int value, int* out) {
  each(n, [=](int i) { out[i] += value; });
}

__global__ void scale(int n, int factor, int offset, const int* in, int* out) {
  each(n, [=](int i) { out[i] = static_cast<int>(bits(in[i]) * bits(factor) + bits(offset)); });
}

__global__ void mix(int n, int salt, const int* a, const int* b, int* out) {
  each(n, [=](int i) {
    out[i] = static_cast<int>(bits(out[i]) * 31 + bits(a[i]) * 7 + bits(b[i]) + bits(salt));
  });
}

__global__ void fault() { *reinterpret_cast<volatile int*>(8) = 1; }

__global__ void spin(volatile int* flags) {
  const unsigned long long start = nanoseconds();
  while (flags[0] == 0) {
    if (nanoseconds() - start > 10'000'000'000ULL) {
      flags[1] = 1;
      return;
    }
  }
}

__global__ void lag(int microseconds) {
  const unsigned long long end = nanoseconds() + 1000ULL * bits(microseconds);
  while (nanoseconds() < end) {
  }
}

void load_kernels() { load(do_nothing, set_all, add_to, scale, mix, fault, spin, lag); }

}  // namespace testing

#pragma once

// Conjugate gradients for the 2D Poisson equation, in three fused kernels per iteration. Nothing
// comes back to the host between them: a dot product is left as one partial sum per block, which
// the next kernel adds up. That order is fixed, so every way of launching gives the same bits.

#include <cmath>
#include <cstddef>
#include <vector>

namespace bench::poisson {

inline constexpr int side = 256;
inline constexpr int cells = side * side;
inline constexpr int threads = 512;
inline constexpr int blocks = cells / threads;

/// One row of the five-point Laplacian, with zeros beyond the boundary.
__host__ __device__ inline double laplacian(const double* u, int cell) {
  const int column = cell % side;
  return 4 * u[cell] - (column > 0 ? u[cell - 1] : 0) - (column < side - 1 ? u[cell + 1] : 0) -
         (cell >= side ? u[cell - side] : 0) - (cell < cells - side ? u[cell + side] : 0);
}

/// |b - A x| / |b|, worked out afresh on the host.
inline double relative_residual(const std::vector<double>& b, const std::vector<double>& x) {
  double residual = 0;
  double norm = 0;
  for (std::size_t i = 0; i < b.size(); ++i) {
    const double difference = b[i] - laplacian(x.data(), static_cast<int>(i));
    residual += difference * difference;
    norm += b[i] * b[i];
  }
  return std::sqrt(residual / norm);
}

/// The thread's cell. With `Programmatic` it first waits for the previous kernel.
template <bool Programmatic>
__device__ int enter() {
#if __CUDA_ARCH__ >= 900
  if constexpr (Programmatic) {
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
  }
#endif
  return static_cast<int>(blockIdx.x * threads + threadIdx.x);
}

__device__ inline double warp_sum(double value) {
  for (int distance = 16; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

__device__ inline void store_block_sum(double value, double* partials) {
  __shared__ double warps[threads / 32];
  value = warp_sum(value);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  value = warp_sum(threadIdx.x < threads / 32 ? warps[threadIdx.x] : 0);
  if (threadIdx.x == 0) partials[blockIdx.x] = value;
}

__device__ inline double total(const double* partials) {
  double sum = 0;
  for (unsigned first = 0; first < blocks; first += 32) sum += partials[first + threadIdx.x % 32];
  return warp_sum(sum);
}

/// x = 0, r = p = b, rr = r.r
static __global__ void start(const double* b, double* x, double* r, double* p, double* rr) {
  const int i = enter<false>();
  const double value = b[i];
  x[i] = 0;
  r[i] = p[i] = value;
  store_block_sum(value * value, rr);
}

/// q = A p, pq = p.q
template <bool Programmatic>
__global__ void apply(const double* p, double* q, double* pq) {
  const int i = enter<Programmatic>();
  const double direction = p[i];
  const double value = laplacian(p, i);
  q[i] = value;
  store_block_sum(direction * value, pq);
}

/// x += alpha p, r -= alpha q, next_rr = r.r
template <bool Programmatic>
__global__ void descend(const double* rr, const double* pq, const double* p, const double* q,
                        double* x, double* r, double* next_rr) {
  const int i = enter<Programmatic>();
  const double old_x = x[i], old_r = r[i], direction = p[i], image = q[i];
  const double alpha = total(rr) / total(pq);
  const double residual = old_r - alpha * image;
  x[i] = old_x + alpha * direction;
  r[i] = residual;
  store_block_sum(residual * residual, next_rr);
}

/// p = r + beta p
template <bool Programmatic>
__global__ void turn(const double* rr, const double* next_rr, const double* r, double* p) {
  const int i = enter<Programmatic>();
  const double residual = r[i], direction = p[i];
  p[i] = residual + total(next_rr) / total(rr) * direction;
}

}  // namespace bench::poisson

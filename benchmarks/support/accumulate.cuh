#pragma once

/// y += a * x, for one block. Safe with programmatic dependent launch.
extern "C" __global__ void accumulate(int n, unsigned a, const unsigned* x, unsigned* y) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  if (static_cast<int>(threadIdx.x) < n) y[threadIdx.x] += a * x[threadIdx.x];
}

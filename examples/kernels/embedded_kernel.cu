// The device side of embedded_kernel.cpp.

__constant__ float taps[3];

__global__ void filter(int n, const float* in, float* out) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < n) out[i] = taps[0] * in[i] + taps[1] * in[i + 1] + taps[2] * in[i + 2];
}

// STEP comes from the definitions of the target that embeds this file.
extern "C" __global__ void add_step(int n, int* values) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < n) values[i] += STEP;
}

// Built as PTX for compute capability 7.5 alone.

__global__ void old_ptx(int* value) { *value *= 2; }

// Built as a binary for compute capability 7.5 alone, without PTX.

__global__ void old_binary() {}

#pragma once

// Kernels that plain C++ tests can launch. Each covers `n` elements with any launch shape.

#include <cuda_runtime_api.h>

#include <cstddef>

namespace testing {

__global__ void do_nothing();
/// out[i] = value
__global__ void set_all(int n, int value, int* out);
/// out[i] += value
__global__ void add_to(int n, int value, int* out);
/// out[i] = in[i] * factor + offset, wrapping around
__global__ void scale(int n, int factor, int offset, const int* in, int* out);
/// out[i] = out[i] * 31 + a[i] * 7 + b[i] + salt, wrapping around: any change of order shows
__global__ void mix(int n, int salt, const int* a, const int* b, int* out);
/// Makes a sticky illegal-address error.
__global__ void fault();
/// Spins until `flags[0]` is set, or sets `flags[1]` and gives up after 10 seconds.
__global__ void spin(volatile int* flags);
/// Keeps its stream busy for that long, so that the host runs ahead. Unlike a `Gate` it may be
/// waited for.
__global__ void lag(int microseconds);

/// Loads all of the above, since loading a kernel would wait for a closed `Gate`.
void load_kernels();

}  // namespace testing

#pragma once

// A causal FIR filter. This header includes neither torch nor Culvert, so nvcc never reads torch's
// headers and the binding compiles as C++17. Each function works on the current device, and throws
// on an error.

#include <cuda_runtime_api.h>

#include <cstddef>

namespace fir {

/// Replaces the filter's taps, which are on the host.
void set_taps(cudaStream_t stream, const float* taps, std::size_t count);

/// y[i] = taps[0] * x[i] + taps[1] * x[i - 1] + ..., on the device.
void filter(cudaStream_t stream, const float* x, float* y, std::size_t size);

/// The device memory that all sets of taps still hold. Blocks.
std::size_t bytes_in_use();

}  // namespace fir

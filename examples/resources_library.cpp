// A small library built on Resources: it finds the largest singular value of a matrix with cuBLAS.
// The program that calls it decides on the stream, the workspace limit and memory tracking.
//
//   resources_library [memory.csv]

// links: cublas

#include <culvert/culvert.hpp>
#include <culvert/interop/cublas.hpp>
#include <culvert/interop/nvtx.hpp>

#include <cmath>
#include <cstdio>
#include <vector>

namespace cu = culvert;

namespace spectral {

/// y = scale * A * x, or the same with A's transpose. `a` is square and column-major.
cu::Result<void> multiply(const cu::Resources& resources, cublasOperation_t form, float scale,
                          cu::Span<const float> a, cu::Span<const float> x, cu::Span<float> y) {
  const auto gemv = [](cudaStream_t, cublasHandle_t handle, cublasOperation_t op, int n,
                       float alpha, const float* matrix, const float* in, float* out) {
    const float zero = 0;
    return cu::check(cublasSgemv(handle, op, n, n, &alpha, matrix, n, in, 1, &zero, out, 1),
                     "cublasSgemv");
  };
  CULVERT_ASSIGN(cublasHandle_t blas, cu::cublas_handle(resources));
  return cu::enqueue(resources, gemv, blas, form, x.size(), scale, a, x, y);
}

/// Blocks until the result is there.
cu::Result<float> length(const cu::Resources& resources, cu::Span<const float> x) {
  float result = 0;
  CULVERT_ASSIGN(cublasHandle_t blas, cu::cublas_handle(resources));
  // This call waits for the GPU, so it cannot be captured. Say what its pointer points to.
  CULVERT_ASSIGN(const auto scope, resources.begin_enqueue({cu::reads(x)}));
  CULVERT_TRY(cu::check(cublasSnrm2(blas, static_cast<int>(x.size()), x.data(), 1, &result),
                        "cublasSnrm2"));
  return result;
}

/// The largest singular value of the n-by-n matrix `a`, by power iteration.
cu::Result<float> norm(const cu::Resources& resources, cu::Span<const float> a, std::size_t n) {
  if (a.size() != n * n) {
    return cu::Error{cudaErrorInvalidValue, "spectral::norm", "the matrix is not n by n"};
  }
  const cu::NvtxRange range{"spectral::norm"};
  CULVERT_ASSIGN(auto x, cu::Buffer<float>::uninitialized(resources, n, resources.workspace()));
  CULVERT_ASSIGN(auto y, cu::Buffer<float>::uninitialized(resources, n, resources.workspace()));
  CULVERT_TRY(cu::fill(resources, x, 1.0f));
  for (int round = 0; round < 40; ++round) {
    CULVERT_ASSIGN(const float size, length(resources, x));
    if (size == 0) return 0.0f;
    CULVERT_TRY(multiply(resources, CUBLAS_OP_N, 1 / size, a, x, y));
    CULVERT_TRY(multiply(resources, CUBLAS_OP_T, 1, a, y, x));
  }
  return length(resources, y);
}

}  // namespace spectral

cu::Result<bool> run(const char* log_path) {
  CULVERT_ASSIGN(const auto resources, cu::Resources::with_memory_tracking(log_path));

  // The identity with one entry raised to 3, which is therefore its norm.
  constexpr std::size_t n = 1024;
  std::vector<float> entries(n * n);
  for (std::size_t i = 0; i < n; ++i) entries[i * n + i] = i == 17 ? 3.0f : 1.0f;
  CULVERT_ASSIGN(const auto matrix, cu::Buffer<float>::from(resources, entries));
  CULVERT_ASSIGN(const float norm, spectral::norm(resources, matrix, n));

  const cu::MemoryTracker& tracker = resources.memory_tracker();
  CULVERT_ASSIGN(const auto scratch, tracker.counters(cu::TrackedKind::workspace));
  CULVERT_TRY(tracker.stop());
  std::printf("norm: %g\nworkspace: %s\nlog: %s\n", static_cast<double>(norm),
              cu::to_string(scratch).c_str(), log_path);
  return std::abs(norm - 3) < 1e-3f && scratch.peak >= 2 * n * sizeof(float);
}

int main(int argc, char** argv) {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }
  const cu::Result<bool> right = run(argc > 1 ? argv[1] : "resources_library.csv");
  std::printf("%s\n", !right ? right.error().message().c_str() : *right ? "right" : "WRONG");
  return right.value_or(false) ? 0 : 1;
}

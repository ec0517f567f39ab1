// Solves a sparse system by conjugate gradients, with cuSPARSE and cuBLAS. The loop is a
// conditional node, so the GPU decides when to stop, and the host makes one launch. The libraries'
// handles are arguments of `enqueue`, and so follow their calls into the loop's body.

// links: cublas cusparse

#include <culvert/culvert.hpp>
#include <culvert/interop/cublas.hpp>
#include <culvert/interop/cusparse.hpp>

#include <cmath>
#include <cstdio>
#include <vector>

namespace cu = culvert;

using Status = cu::Result<void>;
using Vector = cu::Buffer<double>;

constexpr int side = 64;
constexpr int n = side * side;
constexpr int most_turns = 1000;

/// Poisson's equation on a square, in compressed rows.
struct Matrix {
  Matrix() {
    for (int row = 0; row < n; ++row) {
      const auto add = [&](int column, double value) {
        columns.push_back(column);
        values.push_back(value);
      };
      if (row >= side) add(row - side, -1);
      if (row % side != 0) add(row - 1, -1);
      add(row, 4);
      if (row % side != side - 1) add(row + 1, -1);
      if (row < n - side) add(row + side, -1);
      starts.push_back(static_cast<int>(columns.size()));
    }
  }

  std::vector<int> starts{0};
  std::vector<int> columns;
  std::vector<double> values;
};

/// The loop's numbers, which stay on the device.
struct Scalars {
  double residual;  // Squared, like the next.
  double new_residual;
  double curvature;
  double step;
  double step_back;
  double carry;
  double one;
  int turns;
};

__global__ void choose_step(Scalars* s) {
  s->step = s->residual / s->curvature;
  s->step_back = -s->step;
}

__global__ void end_turn(Scalars* s, cu::Condition go_on) {
  s->carry = s->new_residual / s->residual;
  s->residual = s->new_residual;
  go_on.set(++s->turns < most_turns && s->residual > 1e-20);
}

cu::Result<cu::ForeignHandle<cusparseDnVecDescr_t>> describe(Vector& vector) {
  cusparseDnVecDescr_t raw = nullptr;
  CULVERT_TRY(cu::check(cusparseCreateDnVec(&raw, n, vector.data(), CUDA_R_64F)));
  return cu::ForeignHandle<cusparseDnVecDescr_t>::adopt(raw, cusparseDestroyDnVec);
}

/// For a right-hand side of all ones.
cu::Result<std::vector<double>> solve(const Matrix& matrix) {
  CULVERT_ASSIGN(const auto resources, cu::Resources::create());
  CULVERT_ASSIGN(cublasHandle_t blas, cu::cublas_handle(resources));
  CULVERT_ASSIGN(cusparseHandle_t sparse, cu::cusparse_handle(resources));
  CULVERT_TRY(cu::check(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE)));

  CULVERT_ASSIGN(auto starts, cu::Buffer<int>::from(resources, matrix.starts));
  CULVERT_ASSIGN(auto columns, cu::Buffer<int>::from(resources, matrix.columns));
  CULVERT_ASSIGN(auto values, Vector::from(resources, matrix.values));
  const std::vector<double> ones(n, 1.0);
  CULVERT_ASSIGN(auto solution, Vector::zeros(resources, n));
  CULVERT_ASSIGN(auto residual, Vector::from(resources, ones));
  CULVERT_ASSIGN(auto direction, Vector::from(resources, ones));
  CULVERT_ASSIGN(auto product, Vector::zeros(resources, n));
  const std::vector<Scalars> start{{n, 0, 0, 0, 0, 0, 1, 0}};
  CULVERT_ASSIGN(auto scalars, cu::Buffer<Scalars>::from(resources, start));

  cusparseSpMatDescr_t raw = nullptr;
  CULVERT_TRY(cu::check(cusparseCreateCsr(
      &raw, n, n, matrix.starts.back(), starts.data(), columns.data(), values.data(),
      CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F)));
  CULVERT_ASSIGN(const auto a,
                 cu::ForeignHandle<cusparseSpMatDescr_t>::adopt(raw, cusparseDestroySpMat));
  CULVERT_ASSIGN(const auto in, describe(direction));
  CULVERT_ASSIGN(const auto out, describe(product));
  const double one = 1;
  const double zero = 0;
  std::size_t bytes = 0;
  CULVERT_TRY(cu::check(cusparseSpMV_bufferSize(sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one,
                                                a.native(), in.native(), &zero, out.native(),
                                                CUDA_R_64F, CUSPARSE_SPMV_ALG_DEFAULT, &bytes)));
  CULVERT_ASSIGN(auto scratch, cu::Buffer<std::byte>::uninitialized(resources, bytes + 1));

  // The buffers behind the descriptors are not tracked, but they outlive the launch below.
  const auto multiply = [&](cudaStream_t, cusparseHandle_t handle, cusparseSpMatDescr_t by,
                            cusparseDnVecDescr_t from, cusparseDnVecDescr_t to, std::byte* room) {
    return cu::check(cusparseSpMV(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, by, from, &zero,
                                  to, CUDA_R_64F, CUSPARSE_SPMV_ALG_DEFAULT, room));
  };
  const auto curve = [](cudaStream_t, cublasHandle_t handle, const double* p, const double* q,
                        Scalars* s) {
    return cu::check(cublasDdot(handle, n, p, 1, q, 1, &s->curvature));
  };
  const auto advance = [](cudaStream_t, cublasHandle_t handle, const double* p, const double* q,
                          double* x, double* r, Scalars* s) -> Status {
    CULVERT_TRY(cu::check(cublasDaxpy(handle, n, &s->step, p, 1, x, 1)));
    CULVERT_TRY(cu::check(cublasDaxpy(handle, n, &s->step_back, q, 1, r, 1)));
    return cu::check(cublasDdot(handle, n, r, 1, r, 1, &s->new_residual));
  };
  const auto redirect = [](cudaStream_t, cublasHandle_t handle, const double* r, double* p,
                           const Scalars* s) -> Status {
    CULVERT_TRY(cu::check(cublasDscal(handle, n, &s->carry, p, 1)));
    return cu::check(cublasDaxpy(handle, n, &s->one, r, 1, p, 1));
  };

  // Relaxed, since a library may allocate at its first call.
  CULVERT_ASSIGN(auto capture, cu::Capture::begin(resources, cu::CaptureMode::relaxed));
  CULVERT_ASSIGN(const auto go_on, cu::Condition::create(resources, {.initial = true}));
  const auto turn = [&](const cu::StreamRef& body) -> Status {
    CULVERT_TRY(cu::enqueue(body, multiply, sparse, a, in, out, scratch));
    CULVERT_TRY(cu::enqueue(body, curve, blas, direction, product, scalars));
    CULVERT_TRY(cu::launch(body, {1, 1}, choose_step, scalars));
    CULVERT_TRY(cu::enqueue(body, advance, blas, direction, product, solution, residual, scalars));
    CULVERT_TRY(cu::launch(body, {1, 1}, end_turn, scalars, go_on));
    return cu::enqueue(body, redirect, blas, residual, direction, scalars);
  };
  CULVERT_TRY(cu::capture_while(resources, go_on, turn));
  CULVERT_ASSIGN(const auto graph, capture.end());

  CULVERT_ASSIGN(const auto exec, graph.instantiate());
  CULVERT_TRY(exec.launch(resources));
  CULVERT_ASSIGN(const Scalars end, cu::read_element(resources, scalars));
  std::printf("%d turns in one launch\n", end.turns);
  return cu::to_vector(resources, solution);
}

bool solves(const Matrix& matrix, const std::vector<double>& solution) {
  std::size_t entry = 0;
  for (std::size_t row = 0; row < solution.size(); ++row) {
    double sum = 0;
    for (; entry < static_cast<std::size_t>(matrix.starts[row + 1]); ++entry)
      sum += matrix.values[entry] * solution[static_cast<std::size_t>(matrix.columns[entry])];
    if (!(std::abs(sum - 1) < 1e-8)) return false;
  }
  return true;
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }
  const Matrix matrix;
  const auto solution = solve(matrix);
  const bool right = solution && solves(matrix, *solution);
  std::printf("%s\n", !solution ? solution.error().message().c_str() : right ? "right" : "WRONG");
  return right ? 0 : 1;
}

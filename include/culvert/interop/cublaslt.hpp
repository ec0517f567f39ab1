#pragma once

/// @file
/// cuBLASLt handles and plans. Its statuses are cuBLAS's, which `check` takes. Link
/// `CUDA::cublasLt` and `CUDA::cublas`.

#include <culvert/interop/cublas.hpp>
#include <culvert/interop/detail/math/operands.hpp>
#include <culvert/resources/cached_handle.hpp>
#include <culvert/stream/foreign_handle.hpp>

#include <cublasLt.h>

#include <cstdint>
#include <memory>
#include <type_traits>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// For `matmul_plan`: `c = alpha * a * b + beta * c`, where `c` has `m` rows and `n` columns. No
/// matrix has gaps.
struct MatmulOptions {
  std::int64_t m = 0;      ///< The rows of `a` and of `c`.
  std::int64_t n = 0;      ///< The columns of `b` and of `c`.
  std::int64_t k = 0;      ///< The columns of `a`, and the rows of `b`.
  std::int64_t batch = 1;  ///< How many products one call makes. Their matrices follow each other.
  bool transpose_a = false;  ///< `a` is stored as its transpose.
  bool transpose_b = false;  ///< `b` is stored as its transpose.
  bool row_major = false;    ///< All three are stored row by row, not column by column as in BLAS.

  /// Compares all fields.
  friend bool operator==(const MatmulOptions&, const MatmulOptions&) = default;
};

namespace detail {

struct CublasLt {
  static constexpr auto release_mode = ReleaseMode::when_idle;  // `handle` defers its own.

  static Result<CublasLt> create(const Resources& /*resources*/, const StreamRef& /*setup*/) {
    cublasLtHandle_t raw = nullptr;
    CULVERT_DETAIL_TRY(blame_memory(culvert::check(cublasLtCreate(&raw), "cublasLtCreate")));
    CULVERT_DETAIL_ASSIGN(auto owned, ForeignHandle<cublasLtHandle_t>::adopt(raw, cublasLtDestroy));
    return CublasLt{std::move(owned)};
  }

  ForeignHandle<cublasLtHandle_t> handle;
};

template <class T>
constexpr cudaDataType matmul_type() noexcept {
  if (std::is_same_v<T, double>) return CUDA_R_64F;
  if (std::is_same_v<T, __half>) return CUDA_R_16F;
  return std::is_same_v<T, __nv_bfloat16> ? CUDA_R_16BF : CUDA_R_32F;
}

/// The descriptions of one product, and the algorithm that cuBLASLt suggests for it.
class Matmul {
 public:
  struct Key {
    MatmulOptions options;
    cudaDataType input;
    cudaDataType output;
    bool operator==(const Key&) const = default;
  };
  static constexpr std::size_t cache_capacity = 128;
  static constexpr auto release_mode = ReleaseMode::when_idle;
  /// The least that the fastest kernels need.
  static constexpr std::uint32_t alignment = 16;

  static Result<Matmul> create(const Resources& resources, const StreamRef& /*setup*/,
                               const Key& key) {
    MatmulOptions shape = key.options;
    Matmul made;
    made.elements_[0] = checked_product({shape.m, shape.k, shape.batch});
    made.elements_[1] = checked_product({shape.k, shape.n, shape.batch});
    made.elements_[2] = checked_product({shape.m, shape.n, shape.batch});
    if (made.elements_[0] == 0 || made.elements_[1] == 0 || made.elements_[2] == 0 ||
        shape.batch > INT32_MAX) {
      return Call{"matmul_plan", Location::current()}.invalid(
          {"a batch of ", shape.batch, " products with m = ", shape.m, ", n = ", shape.n,
           " and k = ", shape.k, " is empty, negative or too large"});
    }
    // Read column by column, row-major matrices are the transposes, and c' = b' * a'.
    made.swaps_ = shape.row_major;
    if (made.swaps_) {
      std::swap(shape.m, shape.n);
      std::swap(shape.transpose_a, shape.transpose_b);
    }
    CULVERT_DETAIL_ASSIGN(auto* const library, resources.handle<CublasLt>());
    made.handle_ = library->handle.share();
    made.scratch_ = resources.large_workspace();
    CULVERT_DETAIL_TRY(made.describe_product(shape, key.output == CUDA_R_64F));
    CULVERT_DETAIL_TRY(
        made.describe_matrix(0, key.input, shape.m, shape.k, shape.transpose_a, shape.batch));
    CULVERT_DETAIL_TRY(
        made.describe_matrix(1, key.input, shape.k, shape.n, shape.transpose_b, shape.batch));
    CULVERT_DETAIL_TRY(made.describe_matrix(2, key.output, shape.m, shape.n, false, shape.batch));
    CULVERT_DETAIL_TRY(made.choose_algorithm());
    return made;
  }

  /// `uses` are `a`, `b`, `c` and what keeps this alive.
  Result<void> run(const Target& target, const Call& call, const Use (&uses)[4],
                   std::size_t input_size, std::size_t output_size, const void* alpha,
                   const void* beta) const {
    if (const Result<void> checked = check_operands(uses, input_size, output_size, call); !checked)
      return refuse(target, checked.error());
    void* const c = const_cast<void*>(uses[2].data);
    return run_plan(
        target, call.operation, *uses[3].owner->context, uses, workspace_bytes(), scratch_,
        [&](CUstream stream, void* workspace) {
          return culvert::check(
              cublasLtMatmul(handle_.native(), product_.get(), alpha, uses[swaps_ ? 1 : 0].data,
                             matrices_[0].get(), uses[swaps_ ? 0 : 1].data, matrices_[1].get(),
                             beta, c, matrices_[2].get(), c, matrices_[2].get(), &chosen_.algo,
                             workspace, workspace_bytes(), stream),
              call.operation, call.where);
        });
  }

  [[nodiscard]] std::size_t workspace_bytes() const noexcept { return chosen_.workspaceSize; }

 private:
  Result<void> describe_product(const MatmulOptions& shape, bool is_double) {
    cublasLtMatmulDesc_t raw = nullptr;
    CULVERT_DETAIL_TRY(culvert::check(
        cublasLtMatmulDescCreate(&raw, is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                 is_double ? CUDA_R_64F : CUDA_R_32F),
        "cublasLtMatmulDescCreate"));
    product_.reset(raw);
    const auto set = [raw](cublasLtMatmulDescAttributes_t which, bool transposed) {
      const std::int32_t value = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      return culvert::check(cublasLtMatmulDescSetAttribute(raw, which, &value, sizeof value),
                            "cublasLtMatmulDescSetAttribute");
    };
    CULVERT_DETAIL_TRY(set(CUBLASLT_MATMUL_DESC_TRANSA, shape.transpose_a));
    return set(CUBLASLT_MATMUL_DESC_TRANSB, shape.transpose_b);
  }

  Result<void> describe_matrix(int which, cudaDataType type, std::int64_t rows,
                               std::int64_t columns, bool transposed, std::int64_t batch) {
    if (transposed) std::swap(rows, columns);
    cublasLtMatrixLayout_t raw = nullptr;
    CULVERT_DETAIL_TRY(
        culvert::check(cublasLtMatrixLayoutCreate(&raw, type, static_cast<std::uint64_t>(rows),
                                                  static_cast<std::uint64_t>(columns), rows),
                       "cublasLtMatrixLayoutCreate"));
    matrices_[which].reset(raw);
    const auto set = [raw](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      return culvert::check(cublasLtMatrixLayoutSetAttribute(raw, attribute, &value, sizeof value),
                            "cublasLtMatrixLayoutSetAttribute");
    };
    CULVERT_DETAIL_TRY(set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch)));
    return set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  }

  Result<void> choose_algorithm() {
    cublasLtMatmulPreferenceOpaque_t wishes{};
    CULVERT_DETAIL_TRY(
        culvert::check(cublasLtMatmulPreferenceInit(&wishes), "cublasLtMatmulPreferenceInit"));
    const auto wish = [&wishes](cublasLtMatmulPreferenceAttributes_t which, auto value) {
      return culvert::check(
          cublasLtMatmulPreferenceSetAttribute(&wishes, which, &value, sizeof value),
          "cublasLtMatmulPreferenceSetAttribute");
    };
    CULVERT_DETAIL_TRY(wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20));
    for (const auto which :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      CULVERT_DETAIL_TRY(wish(which, alignment));
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_.native(), product_.get(), matrices_[0].get(), matrices_[1].get(),
        matrices_[2].get(), matrices_[2].get(), &wishes, 1, &chosen_, &found);
    return culvert::check(
        status == CUBLAS_STATUS_SUCCESS && found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status,
        "cublasLtMatmulAlgoGetHeuristic");
  }

  Result<void> check_operands(const Use (&uses)[4], std::size_t input_size, std::size_t output_size,
                              const Call& call) const {
    constexpr const char* names[] = {"`a`", "`b`", "`c`"};
    for (int i = 0; i < 3; ++i) {
      CULVERT_DETAIL_TRY(check_operand(uses[i], names[i], alignment, call));
      const std::size_t given = uses[i].bytes / (i < 2 ? input_size : output_size);
      if (given != static_cast<std::size_t>(elements_[i]))
        return call.invalid(
            {names[i], " has ", given, " elements, but the plan needs ", elements_[i]});
      if (i < 2 && overlaps(Region::of(uses[i]), Region::of(uses[2])))
        return call.invalid({names[i], " and `c` overlap"});
    }
    return {};
  }

  ForeignHandle<cublasLtHandle_t> handle_;
  LibraryHandle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product_;
  LibraryHandle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> matrices_[3];
  cublasLtMatmulHeuristicResult_t chosen_{};
  std::int64_t elements_[3]{};
  bool swaps_ = false;
  std::shared_ptr<MemoryResource> scratch_;
};

}  // namespace detail

/// The cuBLASLt handle of `resources`; see `Resources::handle`. Its calls take their own stream and
/// workspace. Do not destroy it.
inline Result<cublasLtHandle_t> cublaslt_handle(const Resources& resources,
                                                Location where = Location::current()) {
  CULVERT_DETAIL_ASSIGN(auto* const library,
                        detail::library_handle<detail::CublasLt>(resources, where));
  return library->handle.native();
}

/// A matrix product, made by `matmul_plan`. `In` is `float`, `double`, `__half` or `__nv_bfloat16`.
/// `Out` is the same or, for the last two, `float`. Sums are made in `Scalar`.
///
/// It runs on any target of its device, from several threads at once, each time with a workspace of
/// its own from `large_workspace`.
template <class In, class Out = In>
class MatmulPlan {
  static_assert((std::is_same_v<In, float> || detail::matmul_type<In>() != CUDA_R_32F) &&
                    (std::is_same_v<In, Out> || (sizeof(In) == 2 && std::is_same_v<Out, float>)),
                "culvert: a MatmulPlan takes float, double, __half or __nv_bfloat16, and gives the "
                "same or float");

 public:
  /// The type of `alpha` and `beta`.
  using Scalar = std::conditional_t<std::is_same_v<In, double>, double, float>;

  /// Empty, like a moved-from plan: every call on it gives an error.
  MatmulPlan() = default;

  /// A second owner of the same plan.
  [[nodiscard]] MatmulPlan share() const noexcept { return MatmulPlan{plan_.share()}; }

  /// Enqueues `c = alpha * a * b + beta * c`. Each is a buffer, or a span that is aligned to 16
  /// bytes.
  template <detail::FlatMemory A, detail::FlatMemory B, detail::FlatMemory C>
  Result<void> run(const Target& target, const A& a, const B& b, C&& c, Scalar alpha = 1,
                   Scalar beta = 0) const {
    static_assert(
        std::is_same_v<const detail::ElementOf<const A>, const In> &&
            std::is_same_v<const detail::ElementOf<const B>, const In> &&
            std::is_same_v<detail::ElementOf<C>, Out>,
        "culvert: a matrix has another element type than the MatmulPlan, or `c` is const");
    const detail::Call call{"MatmulPlan::run", target.location()};
    if (plan_.get() == nullptr) return detail::refuse(target, call.moved_from("plan"));
    return plan_->run(target, call,
                      {detail::use_of(a, Access::read), detail::use_of(b, Access::read),
                       detail::use_of(c, Access::write), culvert::keeps(plan_)},
                      sizeof(In), sizeof(Out), &alpha, &beta);
  }

  /// What each run takes from `large_workspace`.
  [[nodiscard]] std::size_t workspace_bytes() const noexcept {
    return plan_.get() != nullptr ? plan_->workspace_bytes() : 0;
  }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const MatmulPlan& plan) {
    return plan.plan_.get() != nullptr ? "MatmulPlan(owning)" : "MatmulPlan(empty)";
  }

  explicit MatmulPlan(CachedHandle<detail::Matmul> plan) noexcept : plan_(std::move(plan)) {}

  CachedHandle<detail::Matmul> plan_;
};

/// The plan for `options`, with the algorithm that cuBLASLt suggests. `resources` keeps the 128
/// that were asked for last, so ask as often as you like. Safe in a capture.
template <class In, class Out = In>
Result<MatmulPlan<In, Out>> matmul_plan(const Resources& resources, const MatmulOptions& options,
                                        Location where = Location::current()) {
  auto plan = culvert::cached_handle<detail::Matmul>(
      resources, {options, detail::matmul_type<In>(), detail::matmul_type<Out>()}, where);
  if (!plan) return detail::moved_to(plan.error(), where);
  return detail::Internals::make<MatmulPlan<In, Out>>(*std::move(plan));
}

/// @cond
inline std::string culvert_describe(const MatmulOptions& options) {
  return detail::text({"MatmulOptions(m ", options.m, ", n ", options.n, ", k ", options.k,
                       ", batch of ", options.batch, ")"});
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// What is under a `MatmulPlan`.

#include <culvert/interop/cublas.hpp>
#include <culvert/interop/detail/math/plan.hpp>
#include <culvert/interop/matmul_options.hpp>
#include <culvert/stream/foreign_handle.hpp>

#include <cublasLt.h>

#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <type_traits>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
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

/// The descriptions of one product, and the algorithms that cuBLASLt suggests for it.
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

  static Result<Matmul> create(const Resources& resources, const StreamRef& /*setup*/,
                               const Key& key) {
    const std::int64_t m = key.options.m;
    const std::int64_t n = key.options.n;
    const std::int64_t k = key.options.k;
    const std::int64_t batch = key.options.batch;
    const auto fits = [batch](std::int64_t rows, std::int64_t columns) {
      return checked_product({at_least_one(rows), at_least_one(columns), at_least_one(batch)}) != 0;
    };
    if (!fits(m, k) || !fits(k, n) || !fits(m, n) || batch > INT32_MAX) {
      return Call{"matmul_plan", Location::current()}.invalid(
          {"a batch of ", batch, " products with m = ", m, ", n = ", n, " and k = ", k,
           " is negative or too large"});
    }
    Matmul made;
    made.key_ = key;
    made.elements_[0] = static_cast<std::size_t>(m * k * batch);
    made.elements_[1] = static_cast<std::size_t>(k * n * batch);
    made.elements_[2] = static_cast<std::size_t>(m * n * batch);
    if (made.elements_[2] == 0) return made;
    if (k == 0) {
      const auto zeros = static_cast<std::size_t>((m > n ? m : n) * batch);
      constexpr std::size_t step = MemoryResource::alignment;
      made.zero_bytes_ = (zeros * size_of(key.input) + step - 1) / step * step;
    }
    CULVERT_DETAIL_ASSIGN(auto* const library, resources.handle<CublasLt>());
    made.handle_ = library->handle.share();
    made.scratch_ = resources.large_workspace();
    CULVERT_DETAIL_TRY(made.describe_matrices());
    Context& home = *Internals::block(resources)->context;
    CULVERT_DETAIL_ASSIGN(made.usual_, made.algorithm_for({home.multiprocessors}, home,
                                                          {"matmul_plan", Location::current()}));
    return made;
  }

  /// `uses` are what keeps this alive, `a`, `b` and `c`.
  Result<void> run(const Target& target, const Call& call, const Use (&uses)[4], const void* alpha,
                   const void* beta) const {
    if (const Result<void> checked = check_operands(uses + 1, call); !checked)
      return refuse(target, checked.error());
    if (elements_[2] == 0)
      return submit_to(target, call.operation, [](Operation&) { return Result<void>{}; });
    const bool swaps = key_.options.row_major;
    PlanArguments arguments{
        0, {uses[swaps ? 2 : 1].data, uses[swaps ? 1 : 2].data, uses[3].data}, {}};
    const std::size_t scalar_size = key_.output == CUDA_R_64F ? sizeof(double) : sizeof(float);
    if (zero_bytes_ == 0) std::memcpy(&arguments.scalars[0], alpha, scalar_size);
    std::memcpy(&arguments.scalars[1], beta, scalar_size);

    Context& context = context_for(target, *uses[0].owner->context);
    const auto& [first, second, c] = arguments.operands;
    const Result<const Algorithm*> found = algorithm_for(
        {context.multiprocessors, {alignment_of(first), alignment_of(second), alignment_of(c)}},
        context, call);
    if (!found) return refuse(target, found.error());
    const Algorithm& algorithm = **found;
    arguments.plan = algorithm.serial;
    return run_plan(
        target,
        {call.operation, uses, &arguments, zero_bytes_ + algorithm.chosen.workspaceSize, scratch_},
        [&](CUstream stream, void* workspace) {
          return multiply(algorithm, arguments, stream, static_cast<std::byte*>(workspace), call);
        });
  }

  [[nodiscard]] std::size_t workspace_bytes() const noexcept {
    return usual_ != nullptr ? zero_bytes_ + usual_->chosen.workspaceSize : 0;
  }

 private:
  static constexpr std::uint32_t best_alignment = 16;  ///< All that the fastest kernels need.

  /// What an algorithm must suit, besides the shape.
  struct Conditions {
    std::int32_t multiprocessors = 0;  ///< Of a partition. Zero for the whole device.
    std::uint32_t alignments[3]{best_alignment, best_alignment, best_alignment};
    bool operator==(const Conditions&) const = default;
  };

  struct Algorithm {
    Conditions conditions;
    LibraryHandle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product{};
    cublasLtMatmulHeuristicResult_t chosen{};
    std::uint64_t serial = next_serial();
  };

  struct Algorithms {
    std::mutex mutex;
    std::deque<Algorithm> known;  ///< None ever moves or changes.
  };

  static constexpr std::int64_t at_least_one(std::int64_t size) noexcept {
    return size == 0 ? 1 : size;
  }
  static constexpr std::size_t size_of(cudaDataType type) noexcept {
    return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
  }
  static std::uint32_t alignment_of(const void* data) noexcept {
    const auto bits = static_cast<std::uint32_t>(address_of(data)) | best_alignment;
    return bits & (~bits + 1);
  }

  /// That of `target`. If the plan cannot run there, which `run_plan` explains, its own.
  static Context& context_for(const Target& target, Context& home) {
    const Sink& sink = Internals::sink(target);
    Context* context = nullptr;
    if (sink.recording != nullptr) {
      context = sink.recording->context;
    } else if (sink.lane != nullptr) {
      context = &sink.lane->stream_context;
    } else if (StreamAccess access{sink, {"", target.location()}}; access.open()) {
      context = access.context;
    }
    return context != nullptr && &context->base() == &home.base() ? *context : home;
  }

  /// The shape that cuBLASLt is given. Read column by column, row-major matrices are the
  /// transposes, and c' = b' * a'. Without terms, `c` is scaled by adding one term of zeros.
  [[nodiscard]] MatmulOptions shape() const noexcept {
    MatmulOptions given = key_.options;
    given.k = at_least_one(given.k);
    if (given.row_major) {
      std::swap(given.m, given.n);
      std::swap(given.transpose_a, given.transpose_b);
    }
    return given;
  }

  Result<void> multiply(const Algorithm& algorithm, const PlanArguments& arguments, CUstream stream,
                        std::byte* workspace, const Call& call) const {
    const void* first = arguments.operands[0];
    const void* second = arguments.operands[1];
    void* const c = const_cast<void*>(arguments.operands[2]);
    if (zero_bytes_ != 0) {
      CULVERT_DETAIL_TRY(
          call(driver().MemsetD8Async(address_of(workspace), 0, zero_bytes_, stream)));
      first = second = workspace;
    }
    const std::size_t bytes = algorithm.chosen.workspaceSize;
    return culvert::check(
        cublasLtMatmul(handle_.native(), algorithm.product.get(), &arguments.scalars[0], first,
                       matrices_[0].get(), second, matrices_[1].get(), &arguments.scalars[1], c,
                       matrices_[2].get(), c, matrices_[2].get(), &algorithm.chosen.algo,
                       bytes != 0 ? workspace + zero_bytes_ : nullptr, bytes, stream),
        call.operation, call.where);
  }

  Result<const Algorithm*> algorithm_for(const Conditions& conditions, const Context& context,
                                         const Call& call) const {
    if (usual_ != nullptr && usual_->conditions == conditions) return usual_;
    const std::scoped_lock lock{algorithms_->mutex};
    for (const Algorithm& known : algorithms_->known) {
      if (known.conditions == conditions) return &known;
    }
    ContextScope scope;
    CULVERT_DETAIL_TRY(call(scope.enter(context.handle)));
    const RelaxedScope relaxed;
    Algorithm made{conditions};
    Result<void> outcome = describe_product(made);
    if (outcome) outcome = choose(made);
    if (!outcome) return moved_to(outcome.error(), call.where);
    return &algorithms_->known.emplace_back(std::move(made));
  }

  Result<void> describe_product(Algorithm& algorithm) const {
    const bool is_double = key_.output == CUDA_R_64F;
    cublasLtMatmulDesc_t raw = nullptr;
    CULVERT_DETAIL_TRY(culvert::check(
        cublasLtMatmulDescCreate(&raw, is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                 is_double ? CUDA_R_64F : CUDA_R_32F),
        "cublasLtMatmulDescCreate"));
    algorithm.product.reset(raw);
    const auto set = [raw](cublasLtMatmulDescAttributes_t which, std::int32_t value) {
      return culvert::check(cublasLtMatmulDescSetAttribute(raw, which, &value, sizeof value),
                            "cublasLtMatmulDescSetAttribute");
    };
    const auto way = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    CULVERT_DETAIL_TRY(set(CUBLASLT_MATMUL_DESC_TRANSA, way(shape().transpose_a)));
    CULVERT_DETAIL_TRY(set(CUBLASLT_MATMUL_DESC_TRANSB, way(shape().transpose_b)));
    return set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, algorithm.conditions.multiprocessors);
  }

  Result<void> describe_matrices() {
    const MatmulOptions given = shape();
    CULVERT_DETAIL_TRY(describe_matrix(0, key_.input, given.m, given.k, given.transpose_a));
    CULVERT_DETAIL_TRY(describe_matrix(1, key_.input, given.k, given.n, given.transpose_b));
    return describe_matrix(2, key_.output, given.m, given.n, false);
  }

  Result<void> describe_matrix(int which, cudaDataType type, std::int64_t rows,
                               std::int64_t columns, bool transposed) {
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
    CULVERT_DETAIL_TRY(
        set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(key_.options.batch)));
    return set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  }

  Result<void> choose(Algorithm& algorithm) const {
    cublasLtMatmulPreferenceOpaque_t wishes{};
    CULVERT_DETAIL_TRY(
        culvert::check(cublasLtMatmulPreferenceInit(&wishes), "cublasLtMatmulPreferenceInit"));
    const auto wish = [&wishes](cublasLtMatmulPreferenceAttributes_t which, auto value) {
      return culvert::check(
          cublasLtMatmulPreferenceSetAttribute(&wishes, which, &value, sizeof value),
          "cublasLtMatmulPreferenceSetAttribute");
    };
    CULVERT_DETAIL_TRY(wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20));
    // The other schemes keep partial sums in the type of `c`, where they may overflow.
    if (size_of(key_.output) < sizeof(float)) {
      CULVERT_DETAIL_TRY(wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                              std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
    }
    const std::uint32_t* const alignments = algorithm.conditions.alignments;
    CULVERT_DETAIL_TRY(wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]));
    CULVERT_DETAIL_TRY(wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]));
    CULVERT_DETAIL_TRY(wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]));
    CULVERT_DETAIL_TRY(wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[2]));
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_.native(), algorithm.product.get(), matrices_[0].get(), matrices_[1].get(),
        matrices_[2].get(), matrices_[2].get(), &wishes, 1, &algorithm.chosen, &found);
    return culvert::check(
        status == CUBLAS_STATUS_SUCCESS && found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status,
        "cublasLtMatmulAlgoGetHeuristic");
  }

  Result<void> check_operands(const Use* operands, const Call& call) const {
    constexpr const char* names[] = {"`a`", "`b`", "`c`"};
    for (int i = 0; i < 3; ++i) {
      const std::size_t size = size_of(i < 2 ? key_.input : key_.output);
      CULVERT_DETAIL_TRY(check_operand(operands[i], names[i], size, call));
      if (const std::size_t given = operands[i].bytes / size; given != elements_[i])
        return call.invalid(
            {names[i], " has ", given, " elements, but the plan needs ", elements_[i]});
      if (i < 2 && overlaps(Region::of(operands[i]), Region::of(operands[2])))
        return call.invalid({names[i], " and `c` overlap"});
    }
    return {};
  }

  Key key_{};
  std::size_t elements_[3]{};
  std::size_t zero_bytes_ =
      0;  ///< If `k` is 0: they begin the workspace, and stand for `a` and `b`.
  ForeignHandle<cublasLtHandle_t> handle_;
  LibraryHandle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> matrices_[3];
  std::unique_ptr<Algorithms> algorithms_ = std::make_unique<Algorithms>();
  const Algorithm* usual_ = nullptr;  ///< For aligned matrices, where the plan was made.
  std::shared_ptr<MemoryResource> scratch_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

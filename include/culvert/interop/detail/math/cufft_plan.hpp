#pragma once

// What is under an `FftPlan`.

#include <culvert/interop/detail/between_captures.hpp>
#include <culvert/interop/detail/math/plan.hpp>
#include <culvert/interop/fft_options.hpp>
#include <culvert/stream/foreign_handle.hpp>

#include <cufftXt.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <type_traits>
#include <vector>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

template <class T, class Real>
concept ComplexOf = sizeof(T) == 2 * sizeof(Real) && requires(const T& value) {
  { value.real() } -> std::convertible_to<Real>;
  value.imag();
};

template <class T>
constexpr bool is_fft_real = std::is_same_v<T, float> || std::is_same_v<T, double>;
template <class T>
constexpr bool is_fft_single =
    std::is_same_v<T, float> || std::is_same_v<T, float2> || ComplexOf<T, float>;
template <class T>
constexpr bool is_fft_double =
    std::is_same_v<T, double> || std::is_same_v<T, double2> || ComplexOf<T, double>;

template <class In, class Out>
constexpr cufftType fft_type() noexcept {
  constexpr bool single = is_fft_single<In> && is_fft_single<Out>;
  static_assert((single || (is_fft_double<In> && is_fft_double<Out>)) &&
                    !(is_fft_real<In> && is_fft_real<Out>),
                "culvert: an FFT needs float or double elements of one precision, complex on at "
                "least one side");
  if (is_fft_real<In>) return single ? CUFFT_R2C : CUFFT_D2Z;
  if (is_fft_real<Out>) return single ? CUFFT_C2R : CUFFT_Z2D;
  return single ? CUFFT_C2C : CUFFT_Z2Z;
}

class Cufft {
 public:
  struct Key {
    cufftType type;
    FftOptions options;
    bool operator==(const Key&) const = default;
  };
  static constexpr std::size_t cache_capacity = 32;
  static constexpr auto release_mode = ReleaseMode::when_idle;  // `plan_` defers its own.

  static Result<Cufft> create(const Resources& resources, const StreamRef& /*setup*/,
                              const Key& key) {
    const Call call{"fft_plan", Location::current()};
    const FftOptions& options = key.options;
    if (options.sizes.empty() || options.sizes.size() > 3)
      return call.invalid({"a transform has 1 to 3 sizes, not ", options.sizes.size()});
    Cufft made;
    made.type_ = key.type;
    made.scratch_ = resources.large_workspace();
    CULVERT_DETAIL_ASSIGN(made.input_, side_of(options, options.input, made.is_to_real(), call));
    CULVERT_DETAIL_ASSIGN(made.output_,
                          side_of(options, options.output, made.is_from_real(), call));
    // For some sizes cuFFT runs a transform while it plans.
    CULVERT_DETAIL_TRY(between_captures(resources, "making a plan", call,
                                        [&] { return made.make_plan(options); }));
    return made;
  }

  /// `self` keeps this alive.
  Result<void> run(const Target& target, const Call& call, const Use& self, const Use& in,
                   const Use& out, int direction) const {
    if (const Result<void> checked = check_operands(in, out, call); !checked)
      return refuse(target, checked.error());
    const Use uses[] = {self, in, out};
    const PlanArguments arguments{serial_, {in.data, out.data}, {direction == CUFFT_FORWARD}};
    return with_handle(target, call, uses, &arguments, [&](cufftHandle plan) {
      return culvert::check(
          cufftXtExec(plan, const_cast<void*>(in.data), const_cast<void*>(out.data), direction),
          call.operation, call.where);
    });
  }

  /// The first of `uses` keeps this alive.
  Result<void> with_handle(const Target& target, const Call& call, std::span<const Use> uses,
                           const PlanArguments* arguments,
                           FunctionRef<Result<void>(cufftHandle)> body) const {
    return run_plan(target, {call.operation, uses, arguments, workspace_bytes, scratch_},
                    [&](CUstream stream, void* workspace) -> Result<void> {
                      const std::scoped_lock lock{*mutex_};
                      CULVERT_DETAIL_TRY(bind(stream, workspace, call));
                      return body(plan_.native());
                    });
  }

  [[nodiscard]] std::size_t input_size() const noexcept { return input_.elements; }
  [[nodiscard]] std::size_t output_size() const noexcept { return output_.elements; }

  std::size_t workspace_bytes = 0;

 private:
  /// The input or the output.
  struct Side {
    std::vector<long long> sizes;
    FftLayout layout;
    std::size_t elements = 0;  ///< From the first to the last.
    bool is_packed = false;
  };

  /// `halved` is for the spectrum of a real transform.
  static Result<Side> side_of(const FftOptions& options, FftLayout layout, bool halved,
                              const Call& call) {
    Side side{{options.sizes.begin(), options.sizes.end()}, layout};
    if (halved && side.sizes.back() > 0) side.sizes.back() = side.sizes.back() / 2 + 1;
    std::int64_t each = 1;
    for (const long long size : side.sizes) each = checked_product({each, size});
    const std::int64_t span = checked_product({each, layout.stride});
    if (layout.distance == 0) side.layout.distance = span;
    const std::int64_t distance = side.layout.distance;
    if (span == 0 || checked_product({options.batch, distance}) == 0) {
      std::string sizes;
      for (const std::int64_t size : options.sizes) sizes += text({sizes.empty() ? "" : "x", size});
      return call.invalid({"a batch of ", std::int64_t{options.batch}, " transforms of size ",
                           sizes, " with a stride of ", std::int64_t{layout.stride},
                           " and a distance of ", std::int64_t{layout.distance},
                           " is empty, negative or too large"});
    }
    side.is_packed = layout.stride == 1 && distance == each;
    side.elements =
        static_cast<std::size_t>((options.batch - 1) * distance + span - layout.stride + 1);
    return side;
  }

  Result<void> make_plan(const FftOptions& options) {
    cufftHandle raw = 0;
    CULVERT_DETAIL_TRY(blame_memory(culvert::check(cufftCreate(&raw), "cufftCreate")));
    CULVERT_DETAIL_ASSIGN(plan_, ForeignHandle<cufftHandle>::adopt(raw, cufftDestroy));
    CULVERT_DETAIL_TRY(culvert::check(cufftSetAutoAllocation(raw, 0), "cufftSetAutoAllocation"));
    std::vector<long long> sizes(options.sizes.begin(), options.sizes.end());
    Side& in = input_;
    Side& out = output_;
    const bool packed = in.is_packed && out.is_packed;
    CULVERT_DETAIL_TRY(blame_memory(culvert::check(
        cufftMakePlanMany64(
            raw, static_cast<int>(sizes.size()), sizes.data(), packed ? nullptr : in.sizes.data(),
            in.layout.stride, in.layout.distance, packed ? nullptr : out.sizes.data(),
            out.layout.stride, out.layout.distance, type_, options.batch, &workspace_bytes),
        "cufftMakePlanMany64")));
    return {};
  }

  [[nodiscard]] bool is_from_real() const noexcept {
    return type_ == CUFFT_R2C || type_ == CUFFT_D2Z;
  }
  [[nodiscard]] bool is_to_real() const noexcept {
    return type_ == CUFFT_C2R || type_ == CUFFT_Z2D;
  }

  /// Whether the output may begin where the input does. Each row of a real transform must then
  /// begin where its spectrum does.
  [[nodiscard]] bool runs_in_place() const noexcept {
    if (!is_from_real() && !is_to_real()) return input_.layout == output_.layout;
    if (input_.is_packed && output_.is_packed) return true;  // cuFFT takes the rows as padded.
    const FftLayout real = (is_from_real() ? input_ : output_).layout;
    const FftLayout spectra = (is_from_real() ? output_ : input_).layout;
    return input_.sizes.size() == 1 && real.stride == 1 && spectra.stride == 1 &&
           real.distance == 2 * spectra.distance;
  }

  Result<void> check_operands(const Use& in, const Use& out, const Call& call) const {
    const std::size_t complex_bytes =
        type_ == CUFFT_R2C || type_ == CUFFT_C2R || type_ == CUFFT_C2C ? 8 : 16;
    const bool in_place = in.data == out.data && runs_in_place();
    const auto check_side = [&](const char* what, const Use& use, const Side& side,
                                const Side& other, bool real) -> Result<void> {
      CULVERT_DETAIL_TRY(check_operand(use, what, complex_bytes, call));  // Real data too.
      const std::size_t given = use.bytes / (real ? complex_bytes / 2 : complex_bytes);
      const bool is_padded = real && in_place && side.is_packed && other.is_packed;
      const std::size_t needed = is_padded ? 2 * other.elements : side.elements;
      const bool is_one_row = side.elements == static_cast<std::size_t>(side.sizes.back());
      if (given == needed || (given > needed && !side.is_packed) ||
          (is_one_row && given == side.elements)) {
        return {};
      }
      return call.invalid({what, " has ", given, " elements, but the plan needs ", needed,
                           is_padded ? " in place, with each row padded to its spectrum" : ""});
    };
    CULVERT_DETAIL_TRY(check_side("the input", in, input_, output_, is_from_real()));
    CULVERT_DETAIL_TRY(check_side("the output", out, output_, input_, is_to_real()));
    if (in_place || !overlaps(Region::of(in), Region::of(out))) return {};
    return call.invalid({"the input at ", in.data, " and the output at ", out.data,
                         " overlap, but not as the plan needs to run in place"});
  }

  Result<void> bind(CUstream stream, void* workspace, const Call& call) const {
    CULVERT_DETAIL_TRY(
        culvert::check(cufftSetStream(plan_.native(), stream), "cufftSetStream", call.where));
    if (workspace_bytes == 0) return {};
    return culvert::check(cufftSetWorkArea(plan_.native(), workspace), "cufftSetWorkArea",
                          call.where);
  }

  ForeignHandle<cufftHandle> plan_;
  std::uint64_t serial_ = next_serial();
  cufftType type_ = CUFFT_C2C;
  Side input_;
  Side output_;
  std::shared_ptr<MemoryResource> scratch_;
  std::unique_ptr<std::mutex> mutex_ = std::make_unique<std::mutex>();
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

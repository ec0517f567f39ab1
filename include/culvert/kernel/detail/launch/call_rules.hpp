#pragma once

// Which callables `enqueue` accepts, and what their parameters mean.

#include <culvert/kernel/detail/launch/functor.hpp>

// NOLINTBEGIN(readability-identifier-naming): what the libraries' handles point to
struct cublasContext;
struct cublasLtContext;
struct cudnnContext;
struct curandGenerator_st;
struct cusolverDnContext;
struct cusolverSpContext;
struct cusparseContext;
struct ncclComm;
// NOLINTEND(readability-identifier-naming)

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

template <class F>
struct Pure;

namespace detail {

template <class Param, class Arg>
constexpr Role role_of(bool is_first) {
  if constexpr (std::is_same_v<Param, curandGenerator_st*>) {
    return Role::generator;
  } else if constexpr (std::is_same_v<Param, ncclComm*>) {
    return Role::collective;
  } else if constexpr (OneOf<Param, cublasContext*, cublasLtContext*, cudnnContext*,
                             cusolverDnContext*, cusolverSpContext*, cusparseContext*>) {
    return Role::handle;
  } else {
    // A cuFFT plan is an int. Ordering calls whose first count is equal does no harm.
    return is_first && std::is_same_v<Param, int> && std::is_same_v<std::remove_cv_t<Arg>, int>
               ? Role::handle
               : Role::value;
  }
}

enum class CallFault : unsigned char { none, captures, unknown_parameters, no_stream, not_plain };

template <CallFault Fault>
struct CallableRefusal : Result<void> {
  static_assert(Fault != CallFault::captures,
                "culvert: a pure callable must capture nothing: a Replay repeats its work until an "
                "argument changes, and would miss a change of a captured variable. Pass each as an "
                "argument, or leave out pure");
  static_assert(Fault != CallFault::unknown_parameters,
                "culvert: the callable of enqueue must name the types of its parameters, not auto");
  static_assert(Fault != CallFault::no_stream,
                "culvert: the first parameter of enqueue's callable must be a cudaStream_t");
  static_assert(Fault != CallFault::not_plain,
                "culvert: the parameters of enqueue's callable must be trivially copyable: take a "
                "buffer as a pointer or a Span, and capture other objects");
};

template <class F>
struct CallableParameters {
  using type = void;
};
template <HasSignature F>
struct CallableParameters<F> {
  using type = decltype(detail::parameters_of(&F::operator()));
};
template <class R, class... Params, bool Noexcept>
struct CallableParameters<R (*)(Params...) noexcept(Noexcept)> {
  using type = KernelParameters<Params...>;
};

template <class F>
struct CallableParameters<Pure<F>> : CallableParameters<F> {};

template <class F>
inline constexpr bool is_pure = false;
template <class F>
inline constexpr bool is_pure<Pure<F>> = true;

template <class F>
inline constexpr bool is_pure_with_captures = false;
template <class F>
inline constexpr bool is_pure_with_captures<Pure<F>> = std::is_class_v<F> && !std::is_empty_v<F>;

template <class All>
struct AfterStream {
  static constexpr CallFault fault =
      std::is_void_v<All> ? CallFault::unknown_parameters : CallFault::no_stream;
  using type = Types<>;
};
template <class... Params>
struct AfterStream<Types<cudaStream_t, Params...>> {
  static constexpr CallFault fault =
      (std::is_trivially_copyable_v<Params> && ...) ? CallFault::none : CallFault::not_plain;
  using type = Types<Params...>;
};

template <class F>
using CallSignature = AfterStream<typename CallableParameters<F>::type>;

/// `Result<void>` if `enqueue` accepts the callable and the arguments, and otherwise a refusal.
template <class F, class... Args>
struct EnqueueOutcome {
  static constexpr CallFault fault =
      is_pure_with_captures<F> ? CallFault::captures : CallSignature<F>::fault;
  using type = typename std::conditional_t<
      fault == CallFault::none,
      LaunchOutcome<typename CallSignature<F>::type, std::remove_reference_t<Args>...>,
      std::type_identity<CallableRefusal<fault>>>::type;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

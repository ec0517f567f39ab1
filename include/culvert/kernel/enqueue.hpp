#pragma once

#include <culvert/kernel/detail/launch/call_rules.hpp>
#include <culvert/kernel/detail/launch/communicator_hook.hpp>
#include <culvert/work/following_handle.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// A callable whose work depends on its arguments alone. Made by `pure`.
template <class F>
struct Pure {
  F callable;  ///< A function, or an object that captures nothing.
};

/// Promises `enqueue` that `callable` enqueues the same work whenever the bytes of its arguments
/// are the same, and does nothing else that matters. A `Replay` with `RawCalls::enqueued` may then
/// capture it once.
///
/// That rules out a global, a host value behind a pointer, and a handle or plan that is changed or
/// made again. Work that a graph cannot repeat still runs each time.
///
/// It runs on the stream when its arguments are new, is captured when they come again, and does not
/// run after that. The capture is dropped after 64 rounds without use, or with the graph that has
/// it. Until then it keeps the library handles of the stream's `Resources`, and whatever the
/// callable gave to Culvert's calls. Outside a `Replay` the promise changes nothing.
///
/// Under any of the checks it is captured again in each round. If its work has changed, the error
/// handler is told, and it runs on the stream from then on. That compares the kinds of operations,
/// kernels, grids, blocks, fills, and parameters of 4 and 8 bytes other than addresses. So it can
/// miss a scalar that a library passes to its kernel inside a struct.
template <class F>
constexpr Pure<F> pure(F callable) {
  return {callable};
}

/// @cond
template <class F>
std::string culvert_describe(const Pure<F>& /*callable*/) {
  return "Pure(a callable)";
}
/// @endcond

namespace detail {

/// `converted` is the outcome of converting the arguments. `identity` is null unless it is pure.
inline Result<void> enqueue_call(const CallTarget& target, const Result<void>& converted,
                                 bool is_null, const Footprint& footprint,
                                 const CallIdentity* identity, RawBody body) {
  const Call call{"enqueue", target.location()};
  if (!converted)
    return refuse(target, call.fail(converted.error().code(), {converted.error().cause()}));
  if (is_null) return refuse(target, call.invalid({"the function is null"}));
  const auto run = [&](CUstream /*stream*/) {
    return run_with_handles(Internals::sink(target), call, footprint.candidates, body);
  };
  return submit_raw(target, call.operation, {run, RawCaller::user, identity}, footprint);
}

/// Its address names the type. Not const, so that no linker merges two.
template <class F>
inline char callable_key = 0;

/// `searches` has one more entry than there are values, for the callable.
template <bool IsPure, class F, class... Params>
Result<void> enqueue_lowered(const CallTarget& target, F& callable, Lowering& lowering,
                             const Search* searches, const CallParameter* parameters,
                             const Params&... values) {
  const void* const addresses[] = {static_cast<const void*>(std::addressof(values))...,
                                   static_cast<const void*>(std::addressof(callable))};
  CallIdentity identity{&callable_key<F>, addresses, parameters, sizeof...(Params), true};
  if constexpr (std::is_pointer_v<F>) identity.code = reinterpret_cast<const void*>(callable);
  const PointerCandidates candidates{addresses, searches, sizeof...(Params) + 1};
  if constexpr ((may_have_views<Params> || ... || may_have_views<F>))
    lowering.find_views(candidates, 1, sizeof...(Params));
  return detail::enqueue_call(
      target, lowering.outcome(), identity.code == nullptr, lowering.footprint(candidates),
      IsPure ? &identity : nullptr,
      [&](CUstream stream) { return detail::run_and_settle(target, callable, stream, values...); });
}

template <bool IsPure, class... Params, std::size_t... Index, class F, class... Args>
Result<void> lower_and_enqueue(Types<Params...>, std::index_sequence<Index...>,
                               const CallTarget& target, F& callable, Args&... args) {
  UseRoom<((use_count<Args&>() + most_view_uses<Params>)+... + (1 + most_view_uses<F>))> room;
  Lowering lowering{room.uses, target.location()};
  static constexpr Search searches[] = {detail::search_for<Params, Args>()...,
                                        std::is_class_v<F> ? search_in<F>() : Search{}};
  static constexpr CallParameter parameters[] = {
      {sizeof(Params), detail::role_of<Params, Args>(Index == 0)}..., {}};
  return detail::enqueue_lowered<IsPure, F, Params...>(
      target, callable, lowering, searches, parameters,
      lowering.lower<Params, parameters[Index].role == Role::handle>(1 + Index, args)...);
}

}  // namespace detail

/// Enqueues a library call, or any raw work: `callable(stream, args...)`.
///
/// The callable runs now, with the stream's context current, and returns a `Result<void>` or
/// nothing. It may capture, read globals, allocate and wait, as far as the target allows. The
/// arguments are converted and kept alive as those of `launch`, and so are the buffers behind
/// pointers that it captures by value. A library handle of a `Resources` among either is bound to
/// the target for the call.
///
/// In a `Replay` it runs in each round, behind what was noted before it. `pure` can spare that.
///
/// A handle that is captured by reference, or is a global, follows the target only into conditional
/// bodies and, if no other thread has asked for it, onto the workers of its `Resources`. Its calls
/// otherwise go to the main stream, as those of such a cuRAND generator always do. A target on
/// another device or partition than the handle's is an error.
template <class F, class... Args>
  requires std::is_same_v<typename detail::EnqueueOutcome<F, Args...>::type, Result<void>>
Result<void> enqueue(const CallTarget& target, F callable, Args&&... args) {
  using Params = typename detail::CallSignature<F>::type;
  using Indices = std::index_sequence_for<Args...>;
  if constexpr (detail::is_pure<F>) {
    return detail::lower_and_enqueue<true>(Params{}, Indices{}, target, callable.callable, args...);
  } else {
    return detail::lower_and_enqueue<false>(Params{}, Indices{}, target, callable, args...);
  }
}

/// @cond
// Apart, because in `CULVERT_TRY` nvcc cannot spell a return type that depends on a lambda.
template <class F, class... Args>
  requires(!std::is_same_v<typename detail::EnqueueOutcome<F, Args...>::type, Result<void>>)
typename detail::EnqueueOutcome<F, Args...>::type enqueue(const CallTarget&, F, Args&&...) {
  return {};
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/kernel/detail/launch/call_rules.hpp>
#include <culvert/kernel/detail/launch/communicator_hook.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

/// `converted` is the outcome of converting the arguments.
inline Result<void> enqueue_call(const Target& target, const Result<void>& converted,
                                 const Footprint& footprint, const CallIdentity& identity,
                                 RawBody body) {
  return submit_to(target, "enqueue", [&](Operation& operation) -> Result<void> {
    const Call& call = operation.call;
    if (!converted) return call.fail(converted.error().code(), {converted.error().cause()});
    if (identity.code == nullptr) return call.invalid({"the function is null"});
    CULVERT_DETAIL_TRY(check_reach(footprint.uses, Accessor::kernel, *operation.context, call));
    return operation.submit(RawWork{body, RawCaller::library, &identity}, footprint);
  });
}

/// Its address names the type. Not const, so that no linker merges two.
template <class F>
inline char callable_key = 0;

template <class F, class... Params>
Result<void> enqueue_lowered(const Target& target, F& callable, const Lowering& lowering,
                             const Search* searches, const CallParameter* parameters,
                             const Params&... values) {
  const void* const addresses[] = {static_cast<const void*>(std::addressof(values))..., nullptr};
  const void* code = &callable_key<F>;
  if constexpr (std::is_pointer_v<F>) code = reinterpret_cast<const void*>(callable);
  return detail::enqueue_call(
      target, lowering.outcome(), lowering.footprint({addresses, searches, sizeof...(Params)}),
      {code, addresses, parameters, sizeof...(Params)},
      [&](CUstream stream) { return detail::run_and_settle(target, callable, stream, values...); });
}

template <class... Params, std::size_t... Index, class F, class... Args>
Result<void> lower_and_enqueue(Types<Params...>, std::index_sequence<Index...>,
                               const Target& target, F& callable, Args&... args) {
  UseRoom<(use_count<Args&>() + ... + 1)> room;
  Lowering lowering{room.uses, target.location()};
  static constexpr Search searches[] = {detail::search_for<Params, Args>()..., {}};
  static constexpr CallParameter parameters[] = {
      {sizeof(Params), detail::role_of<Params, Args>(Index == 0)}..., {}};
  return detail::enqueue_lowered<F, Params...>(
      target, callable, lowering, searches, parameters, lowering.lower < Params,
      parameters[Index].role == Role::handle ||
          parameters[Index].role == Role::generator > (1 + Index, args)...);
}

}  // namespace detail

/// Enqueues a library call, or any raw work that can be captured: `callable(stream, args...)`.
///
/// The callable captures nothing, and returns a `Result<void>` or nothing. It runs with the
/// stream's context current. The arguments are converted and kept alive as those of `launch`.
///
/// A `Replay` captures the call once, and runs the callable again only for other arguments. So its
/// work must not depend on globals, nor on later changes to a handle. A cuRAND generator makes it
/// run in each round. So does a pointer to host memory, such as a descriptor, unless `untracked`.
template <class F, class... Args>
  requires std::is_same_v<typename detail::EnqueueOutcome<F, Args...>::type, Result<void>>
Result<void> enqueue(const Target& target, F callable, Args&&... args) {
  return detail::lower_and_enqueue(typename detail::CallSignature<F>::type{},
                                   std::index_sequence_for<Args...>{}, target, callable, args...);
}

/// @cond
// Apart, because in `CULVERT_TRY` nvcc cannot spell a return type that depends on a lambda.
template <class F, class... Args>
  requires(!std::is_same_v<typename detail::EnqueueOutcome<F, Args...>::type, Result<void>>)
typename detail::EnqueueOutcome<F, Args...>::type enqueue(const Target&, F, Args&&...) {
  return {};
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// What every kind of launch goes through.

#include <culvert/kernel/detail/kernel.hpp>
#include <culvert/kernel/detail/lowering.hpp>
#include <culvert/stream/detail/operation.hpp>

#include <utility>

namespace culvert::detail {

/// How to get a kernel once the target's context is known.
struct KernelSource {
  const void* key;
  Result<const Kernel*> (*find)(const void* key, Context& context, const Call& call);
};

/// The limits that take an occupancy calculation. The context is current.
inline Result<void> check_residency(const LaunchConfig& config, const Kernel& kernel,
                                    const Call& call) {
  const KernelLimits& limits = kernel.limits;
  if (const std::int64_t blocks = volume(effective_cluster(config, limits)); blocks > 1) {
    LaunchShape shape = shape_of(config, limits);
    shape.options = 0;
    const DriverLaunch launch{shape, nullptr};
    int most = 0;
    if (driver().OccupancyMaxPotentialClusterSize(&most, kernel.function, &launch.config) ==
            CUDA_SUCCESS &&
        blocks > most) {
      return call.fail(cudaErrorInvalidClusterSize,
                       {"cluster of ", blocks, " blocks exceeds this kernel's limit of ", most});
    }
  }
  if (!config.is_cooperative()) return {};
  int resident = 0;
  CULVERT_TRY(call(driver().OccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
      &resident, kernel.function, static_cast<int>(volume(config.block())), config.shared_memory(),
      CU_OCCUPANCY_DEFAULT)));
  const std::int64_t most = std::int64_t{resident} * limits.device.multiprocessors;
  if (volume(config.grid()) <= most) return {};
  return call.fail(
      cudaErrorCooperativeLaunchTooLarge,
      {"cooperative grid of ", volume(config.grid()), " blocks exceeds this kernel's limit of ",
       most, " (", resident, " on each of ", limits.device.multiprocessors, " multiprocessors)"});
}

inline Result<void> submit_kernel(Operation& operation, const LaunchConfig& config,
                                  const Kernel& kernel, void** arguments,
                                  const Footprint& footprint) {
  const Call& call = operation.call;
  CULVERT_TRY(check_limits(config, kernel.limits, call));
  const bool must_be_resident =
      config.is_cooperative() || config.has_cluster() || kernel.limits.fixed_cluster.x != 0;
  if (must_be_resident || config.shared_memory() != 0) {
    ContextScope scope;  // A recorder has not entered it.
    CULVERT_TRY(call(scope.enter(operation.context->handle)));
    CULVERT_TRY(allow_shared_memory(kernel, config.shared_memory(), *operation.context, call));
    // A graph would find out only when it is instantiated or launched.
    if (must_be_resident && operation.is_deferred())
      CULVERT_TRY(check_residency(config, kernel, call));
  }
  const KernelWork work{kernel.function, shape_of(config, kernel.limits), kernel.parameters.view(),
                        arguments, kernel.owner};
  Result<void> outcome = operation.submit(work, footprint);
  if (outcome) return outcome;
  if (must_be_resident && !outcome.error().is_sticky())
    CULVERT_TRY(check_residency(config, kernel, call));
  // The first launch of a kernel may have to grow the device's local memory.
  if (is_out_of_memory(outcome))
    return with_reclaim([&] { return operation.submit(work, footprint); });
  return outcome;
}

CULVERT_DETAIL_COLD inline Error name_kernel(const Error& error, const Kernel& kernel) {
  return {error.code(), text({"launch of `", demangle(kernel.mangled_name), "`"}), error.cause(),
          error.location()};
}

CULVERT_DETAIL_OUT_OF_LINE inline Result<void> launch_with_care(
    const Target& target, const LaunchConfig& config, KernelSource source, void** arguments,
    const Footprint& footprint, const Result<void>& converted) {
  return submit_to(target, "launch", [&](Operation& operation) -> Result<void> {
    CULVERT_ASSIGN(const Kernel* kernel,
                   source.find(source.key, *operation.context, operation.call));
    if (!converted) return name_kernel(converted.error(), *kernel);
    if (config.empty()) return {};
    const Result<void> outcome = submit_kernel(operation, config, *kernel, arguments, footprint);
    return outcome ? Result<void>{} : name_kernel(outcome.error(), *kernel);
  });
}

/// See `Operation::try_submit`.
CULVERT_DETAIL_OUT_OF_LINE inline bool try_launch(const Sink& sink, const LaunchConfig& config,
                                                  const Kernel& kernel, void** arguments,
                                                  const Footprint& footprint) {
  return is_ordinary(config, kernel.limits) &&
         Operation::try_submit(sink,
                               KernelWork{kernel.function, shape_of(config, kernel.limits),
                                          kernel.parameters.view(), arguments, kernel.owner},
                               footprint);
}

/// The same on a borrowed stream, where a launch that uses anything tracked leaves a fence.
CULVERT_DETAIL_OUT_OF_LINE inline bool try_launch_borrowed(const Target& target,
                                                           const LaunchConfig& config,
                                                           KernelSource source, void** arguments,
                                                           const Footprint& footprint) {
  CUstream stream = Internals::sink(target).stream;
  if (!Operation::is_running(stream)) return false;
  const Call call{"launch", target.location()};
  const Result<LaneUser> user = borrow_lane(stream, call);
  if (!user) return false;
  Lane& lane = *user->get();
  const Result<const Kernel*> kernel = source.find(source.key, lane.stream_context, call);
  if (!kernel || !try_launch({stream, &lane}, config, **kernel, arguments, footprint)) return false;
  bool tracked = (*kernel)->owner != nullptr;
  for (const Use& use : footprint.uses) tracked = tracked || use.owner != nullptr;
  if (tracked) Operation::mark_use(lane, stream);
  return true;
}

/// `arguments` has the address of a value for each parameter, unless `converted` is an error.
CULVERT_DETAIL_HOT Result<void> launch_kernel(const Target& target, const LaunchConfig& config,
                                              KernelSource source, void** arguments,
                                              const Footprint& footprint,
                                              const Result<void>& converted) {
  const Sink& sink = Internals::sink(target);
  if (Context* const context = Operation::known_context(sink); context != nullptr && converted) {
    const Result<const Kernel*> kernel =
        source.find(source.key, *context, {"launch", target.location()});
    if (!kernel) return refuse(target, kernel.error());
    if (try_launch(sink, config, **kernel, arguments, footprint)) return {};
  } else if (converted && sink.recorder == nullptr &&
             try_launch_borrowed(target, config, source, arguments, footprint)) {
    return {};
  }
  return launch_with_care(target, config, source, arguments, footprint, converted);
}

template <class... Params>
CULVERT_DETAIL_HOT Result<void> launch_lowered(const Target& target, const LaunchConfig& config,
                                               const KernelSource& source, const Lowering& lowering,
                                               const Params&... values) {
  void* addresses[] = {const_cast<void*>(static_cast<const void*>(std::addressof(values)))...,
                       nullptr};
  return launch_kernel(target, config, source, addresses, lowering.footprint(), lowering.outcome());
}

template <std::size_t First = 1, class... Params, std::size_t... Index, class... Args>
Result<void> lower_and_launch(Types<Params...>, std::index_sequence<Index...>, const Target& target,
                              const LaunchConfig& config, KernelSource source, Args&... args) {
  Use uses[(use_count<Args&>() + ... + 1)];
  Lowering lowering{uses, target.location()};
  return launch_lowered<Params...>(target, config, source, lowering,
                                   lowering.lower<Params>(First + Index, args)...);
}

/// Checks `args` against `Params`, a `Types<...>`, at compile time, converts them, and launches.
template <class Params, class... Args>
Result<void> launch_as(const Target& target, const LaunchConfig& config, KernelSource source,
                       Args&... args) {
  if constexpr (accepts<Params, Args...>) {
    return lower_and_launch(Params{}, std::index_sequence_for<Args...>{}, target, config, source,
                            args...);
  } else {
    return {};
  }
}

}  // namespace culvert::detail

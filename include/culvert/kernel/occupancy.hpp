#pragma once

/// @file
/// Occupancy queries. All are safe in a capture. Like `launch`, those that are given an amount of
/// dynamic shared memory opt the kernel in to it.

#include <culvert/kernel/any_kernel.hpp>

#include <concepts>
#include <cstddef>

namespace culvert {

/// For the occupancy calculations.
enum class OccupancyFlags : unsigned char {
  none = 0,  ///< If caching global loads would let no block run, assume that it is off.
  disable_caching_override = 1,  ///< Never assume so.
};

/// For `best_block_size` and the configurations that use it.
struct OccupancyOptions {
  std::size_t shared_memory = 0;  ///< Dynamic bytes per block, whatever its size.
  int max_block_size = 0;         ///< The most threads that the kernel is written for; 0 for any.
  OccupancyFlags flags = OccupancyFlags::none;  ///< Rarely needed.
};

/// The block size with which the most threads are resident.
struct BlockChoice {
  int block_size = 0;             ///< Threads.
  int resident_blocks = 0;        ///< How many such blocks the whole device runs at once.
  std::size_t shared_memory = 0;  ///< Dynamic bytes per block.

  /// One thread per element, so the kernel must check its bounds.
  [[nodiscard]] constexpr LaunchConfig for_elements(Extent elements) const noexcept {
    return LaunchConfig::for_elements(elements, block_size).with_shared_memory(shared_memory);
  }
  /// The largest grid that can synchronize as a whole.
  [[nodiscard]] constexpr LaunchConfig cooperative() const noexcept {
    return LaunchConfig{resident_blocks, block_size}
        .with_shared_memory(shared_memory)
        .cooperative();
  }
};

namespace detail {

inline Result<void> check_block_size(int threads, const Kernel& kernel, const Call& call) {
  return check_limits(
      LaunchConfig{kernel.limits.fixed_cluster.x != 0 ? kernel.limits.fixed_cluster : 1, threads},
      kernel.limits, call);
}

/// The kernel's context is current.
inline Result<int> active_blocks(const Kernel& kernel, int threads, std::size_t shared,
                                 OccupancyFlags flags, Context& context, const Call& call) {
  if (shared > kernel.limits.device.max_shared_memory_per_block - kernel.limits.static_shared)
    return 0;
  CULVERT_TRY(allow_shared_memory(kernel, shared, context, call));
  int blocks = 0;
  CULVERT_TRY(call(driver().OccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
      &blocks, kernel.function, threads, shared, static_cast<unsigned>(flags))));
  return blocks;
}

/// Asks `query`, one of the two cluster calculations, about `config`. The kernel's context is
/// current.
template <class Query>
Result<int> ask_about_clusters(Query query, const LaunchConfig& config, const Kernel& kernel,
                               Context& context, const Call& call) {
  if (!kernel.limits.has_clusters)
    return call.fail(cudaErrorNotSupported, {"clusters need compute capability 9.0 or later"});
  CULVERT_TRY(check_limits(config, kernel.limits, call));
  CULVERT_TRY(allow_shared_memory(kernel, config.shared_memory(), context, call));
  LaunchShape shape = shape_of(config, kernel.limits);
  shape.options &= LaunchShape::clustered;
  const DriverLaunch launch{shape, nullptr};
  int answer = 0;
  const CUresult status = query(&answer, kernel.function, &launch.config);
  if (status != CUDA_SUCCESS) CULVERT_TRY(check_residency(config.cooperative(false), kernel, call));
  CULVERT_TRY(call(status));
  return answer;
}

}  // namespace detail

/// How many blocks one multiprocessor runs at once; 0 if `shared_memory`, in dynamic bytes, is too
/// much for one.
inline Result<int> active_blocks_per_multiprocessor(const AnyKernel& kernel, int block_size,
                                                    std::size_t shared_memory = 0,
                                                    OccupancyFlags flags = OccupancyFlags::none) {
  return detail::KernelAccess::visit(
      kernel, "active_blocks_per_multiprocessor",
      [&](const detail::Kernel& loaded, detail::Context& context,
          const detail::Call& call) -> Result<int> {
        CULVERT_TRY(detail::check_block_size(block_size, loaded, call));
        return detail::active_blocks(loaded, block_size, shared_memory, flags, context, call);
      });
}

/// The dynamic shared memory that each block may have if a multiprocessor is to run `blocks` of
/// them at once. As in CUDA, it is at most `KernelAttribute::max_dynamic_shared_bytes`.
inline Result<std::size_t> available_shared_memory(const AnyKernel& kernel, int block_size,
                                                   int blocks) {
  return detail::KernelAccess::visit(
      kernel, "available_shared_memory",
      [&](const detail::Kernel& loaded, detail::Context& context,
          const detail::Call& call) -> Result<std::size_t> {
        CULVERT_TRY(detail::check_block_size(block_size, loaded, call));
        CULVERT_ASSIGN(const int most, detail::active_blocks(loaded, block_size, 0,
                                                             OccupancyFlags::none, context, call));
        if (blocks < 1 || blocks > most) {
          return call.invalid({"a multiprocessor runs 1 to ", most, " blocks of ", block_size,
                               " threads at once, not ", blocks});
        }
        std::size_t bytes = 0;
        CULVERT_TRY(call(detail::driver().OccupancyAvailableDynamicSMemPerBlock(
            &bytes, loaded.function, blocks, block_size)));
        return bytes;
      });
}

/// How many of the clusters of `config` the device runs at once.
inline Result<int> active_clusters(const AnyKernel& kernel, const LaunchConfig& config) {
  return detail::KernelAccess::visit(
      kernel, "active_clusters",
      [&](const detail::Kernel& loaded, detail::Context& context, const detail::Call& call) {
        return detail::ask_about_clusters(
            detail::driver().OccupancyMaxActiveClusters,
            config.with_cluster(detail::effective_cluster(config, loaded.limits)), loaded, context,
            call);
      });
}

/// The most blocks that a cluster may have with the block and the shared memory of `config`, whose
/// own cluster is ignored.
inline Result<int> largest_cluster_size(const AnyKernel& kernel, const LaunchConfig& config) {
  const LaunchConfig plain =
      LaunchConfig{config.grid(), config.block()}.with_shared_memory(config.shared_memory());
  return detail::KernelAccess::visit(
      kernel, "largest_cluster_size",
      [&](const detail::Kernel& loaded, detail::Context& context, const detail::Call& call) {
        return detail::ask_about_clusters(detail::driver().OccupancyMaxPotentialClusterSize, plain,
                                          loaded, context, call);
      });
}

/// The largest of the block sizes with the best occupancy, where a block of `n` threads needs
/// `shared_memory(n)` dynamic bytes besides those in `options`. The callable runs on this thread,
/// once for each size that is tried.
template <std::invocable<int> SharedMemory>
Result<BlockChoice> best_block_size(const AnyKernel& kernel, SharedMemory&& shared_memory,
                                    OccupancyOptions options = {}) {
  // The driver's own search takes only a function pointer, so this repeats it.
  return detail::KernelAccess::visit(
      kernel, "best_block_size",
      [&](const detail::Kernel& loaded, detail::Context& context,
          const detail::Call& call) -> Result<BlockChoice> {
        if (options.max_block_size < 0)
          return call.invalid({"max_block_size of ", options.max_block_size, " is negative"});
        const DeviceLimits& device = loaded.limits.device;
        const int limit = options.max_block_size;
        BlockChoice best;
        std::size_t shared = 0;
        for (int threads = limit != 0 && limit < loaded.limits.max_threads
                               ? limit
                               : loaded.limits.max_threads;
             threads > 0; threads = (threads - 1) / device.warp_size * device.warp_size) {
          const auto own = static_cast<std::size_t>(shared_memory(threads));
          shared = own + options.shared_memory < own ? SIZE_MAX : own + options.shared_memory;
          CULVERT_ASSIGN(const int blocks, detail::active_blocks(loaded, threads, shared,
                                                                 options.flags, context, call));
          if (blocks * device.multiprocessors * threads > best.resident_blocks * best.block_size) {
            best = {threads, blocks * device.multiprocessors, shared};
          }
          if (blocks * threads == device.max_threads_per_multiprocessor) break;
        }
        if (best.block_size != 0) return best;
        return call.invalid({"no block size fits: the smallest needs ", shared,
                             " bytes of dynamic shared memory, and this kernel's limit is ",
                             device.max_shared_memory_per_block - loaded.limits.static_shared});
      });
}

/// The same, where shared memory does not depend on the block size.
inline Result<BlockChoice> best_block_size(const AnyKernel& kernel, OccupancyOptions options = {}) {
  return best_block_size(kernel, [](int) { return std::size_t{0}; }, options);
}

/// One thread per element, in blocks of the best size. Make it once: it asks the driver several
/// times.
inline Result<LaunchConfig> occupancy_config(const AnyKernel& kernel, Extent elements,
                                             OccupancyOptions options = {}) {
  CULVERT_ASSIGN(const BlockChoice best, best_block_size(kernel, options));
  return best.for_elements(elements);
}

/// A cooperative launch of as many blocks of the best size as the device runs at once.
inline Result<LaunchConfig> cooperative_config(const AnyKernel& kernel,
                                               OccupancyOptions options = {}) {
  CULVERT_ASSIGN(const BlockChoice best, best_block_size(kernel, options));
  return best.cooperative();
}

/// @cond
inline std::string culvert_describe(OccupancyFlags flags) {
  return flags == OccupancyFlags::none ? "none" : "disable_caching_override";
}
inline std::string culvert_describe(const OccupancyOptions& options) {
  return detail::text({"OccupancyOptions(", options.shared_memory, " shared bytes, max_block_size ",
                       options.max_block_size, ", flags ", to_string(options.flags), ")"});
}
inline std::string culvert_describe(const BlockChoice& choice) {
  return detail::text({choice.resident_blocks, " resident blocks of ", choice.block_size,
                       " threads and ", choice.shared_memory, " shared bytes"});
}
/// @endcond

}  // namespace culvert

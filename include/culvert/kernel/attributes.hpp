#pragma once

#include <culvert/kernel/any_kernel.hpp>

#include <cstddef>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// What the compiler made of a kernel.
struct KernelAttributes {
  int registers = 0;                    ///< Per thread.
  std::size_t static_shared_bytes = 0;  ///< Static shared memory per block.
  std::size_t constant_bytes = 0;       ///< `__constant__` memory.
  std::size_t local_bytes = 0;          ///< Per thread.
  int max_threads_per_block = 0;        ///< Given its registers and launch bounds.
  VersionNumber ptx_version{};          ///< The virtual architecture that it was compiled for.
  VersionNumber binary_version{};       ///< The architecture of its machine code.
};

/// For `kernel_attribute` and `set_kernel_attribute`. The values are those of
/// `CUfunction_attribute`.
enum class KernelAttribute : unsigned char {
  max_threads_per_block = 0,       ///< Read-only.
  static_shared_bytes = 1,         ///< Read-only.
  constant_bytes = 2,              ///< Read-only.
  local_bytes = 3,                 ///< Read-only.
  registers = 4,                   ///< Read-only.
  ptx_version = 5,                 ///< Read-only; 90 for 9.0.
  binary_version = 6,              ///< Read-only; 90 for 9.0.
  caches_global_loads = 7,         ///< Read-only; whether it was compiled with `-Xptxas --dlcm=ca`.
  max_dynamic_shared_bytes = 8,    ///< `launch` raises it as needed.
  shared_memory_carveout = 9,      ///< The percentage of L1 preferred as shared memory, or -1.
  cluster_size_required = 10,      ///< Read-only; whether a launch must have a cluster.
  cluster_width = 11,              ///< Read-only; from `__cluster_dims__`, or 0.
  cluster_height = 12,             ///< Read-only; from `__cluster_dims__`, or 0.
  cluster_depth = 13,              ///< Read-only; from `__cluster_dims__`, or 0.
  non_portable_cluster_size = 14,  ///< 1 allows clusters that other devices may not support.
  cluster_scheduling_policy = 15,  ///< A `cudaClusterSchedulingPolicy`.
};

/// How a kernel would like the on-chip memory divided. A hint.
enum class CachePreference : unsigned char {
  none = 0,    ///< The device's setting.
  shared = 1,  ///< More shared memory.
  l1 = 2,      ///< More L1 cache.
  equal = 3,   ///< The same of each.
};

/// @cond
std::string culvert_describe(KernelAttribute which);
std::string culvert_describe(CachePreference preference);
std::string culvert_describe(const KernelAttributes& all);
/// @endcond

/// Loads a `__global__` function now. Otherwise its first launch does, and waits for all running
/// kernels: a deadlock if one of those waits for it. A `Function` is loaded already.
Result<void> preload(const AnyKernel& kernel);

/// One attribute. Safe in a capture.
Result<int> kernel_attribute(const AnyKernel& kernel, KernelAttribute which);

/// The usual attributes at once. Safe in a capture.
Result<KernelAttributes> kernel_attributes(const AnyKernel& kernel);

/// Sets an attribute for all later launches of the kernel on its device, by any thread.
Result<void> set_kernel_attribute(const AnyKernel& kernel, KernelAttribute which, int value);

/// Sets the preference for all later launches of the kernel on its device, by any thread.
Result<void> set_cache_preference(const AnyKernel& kernel, CachePreference preference);

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/kernel/detail/launch/attributes.ipp>
#endif

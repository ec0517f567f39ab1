#pragma once

#include <culvert/kernel/any_kernel.hpp>

#include <cstddef>
#include <mutex>

namespace culvert {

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
inline std::string culvert_describe(KernelAttribute which) {
  constexpr const char* names[] = {"max_threads_per_block",
                                   "static_shared_bytes",
                                   "constant_bytes",
                                   "local_bytes",
                                   "registers",
                                   "ptx_version",
                                   "binary_version",
                                   "caches_global_loads",
                                   "max_dynamic_shared_bytes",
                                   "shared_memory_carveout",
                                   "cluster_size_required",
                                   "cluster_width",
                                   "cluster_height",
                                   "cluster_depth",
                                   "non_portable_cluster_size",
                                   "cluster_scheduling_policy"};
  const auto index = static_cast<std::size_t>(which);
  return index < std::size(names) ? names[index] : detail::text({"attribute ", index});
}
inline std::string culvert_describe(CachePreference preference) {
  constexpr const char* names[] = {"none", "shared", "l1", "equal"};
  const auto index = static_cast<std::size_t>(preference);
  return index < std::size(names) ? names[index] : detail::text({"preference ", index});
}
inline std::string culvert_describe(const KernelAttributes& all) {
  return detail::text({all.registers, " registers; ", all.static_shared_bytes, " shared, ",
                       all.constant_bytes, " constant and ", all.local_bytes,
                       " local bytes; up to ", all.max_threads_per_block, " threads; PTX ",
                       to_string(all.ptx_version), ", binary ", to_string(all.binary_version)});
}
/// @endcond

/// Loads a `__global__` function now. Otherwise its first launch does, and waits for all running
/// kernels: a deadlock if one of those waits for it. A `Function` is loaded already.
inline Result<void> preload(const AnyKernel& kernel) {
  return detail::KernelAccess::visit(
      kernel, "preload",
      [](const detail::Kernel&, detail::Context&, const detail::Call&) { return Result<void>{}; });
}

/// One attribute. Safe in a capture.
inline Result<int> kernel_attribute(const AnyKernel& kernel, KernelAttribute which) {
  return detail::KernelAccess::visit(
      kernel, "kernel_attribute",
      [&](const detail::Kernel& loaded, detail::Context&, const detail::Call& call) -> Result<int> {
        int value = 0;
        const CUresult status = loaded.get(static_cast<CUfunction_attribute>(which), value);
        if (status == CUDA_ERROR_INVALID_VALUE)
          return call.invalid({"this driver does not know ", to_string(which)});
        CULVERT_TRY(call(status));
        return value;
      });
}

/// The usual attributes at once. Safe in a capture.
inline Result<KernelAttributes> kernel_attributes(const AnyKernel& kernel) {
  using enum KernelAttribute;
  CULVERT_ASSIGN(const int register_count, kernel_attribute(kernel, registers));
  CULVERT_ASSIGN(const int shared, kernel_attribute(kernel, static_shared_bytes));
  CULVERT_ASSIGN(const int constant, kernel_attribute(kernel, constant_bytes));
  CULVERT_ASSIGN(const int local, kernel_attribute(kernel, local_bytes));
  CULVERT_ASSIGN(const int threads, kernel_attribute(kernel, max_threads_per_block));
  CULVERT_ASSIGN(const int ptx, kernel_attribute(kernel, ptx_version));
  CULVERT_ASSIGN(const int binary, kernel_attribute(kernel, binary_version));
  return KernelAttributes{.registers = register_count,
                          .static_shared_bytes = static_cast<std::size_t>(shared),
                          .constant_bytes = static_cast<std::size_t>(constant),
                          .local_bytes = static_cast<std::size_t>(local),
                          .max_threads_per_block = threads,
                          .ptx_version = {ptx / 10, ptx % 10},
                          .binary_version = {binary / 10, binary % 10}};
}

/// Sets an attribute for all later launches of the kernel on its device, by any thread.
inline Result<void> set_kernel_attribute(const AnyKernel& kernel, KernelAttribute which,
                                         int value) {
  using enum KernelAttribute;
  return detail::KernelAccess::visit(
      kernel, "set_kernel_attribute",
      [&](const detail::Kernel& loaded, detail::Context& context,
          const detail::Call& call) -> Result<void> {
        if (which < max_dynamic_shared_bytes ||
            (which >= cluster_size_required && which <= cluster_depth))
          return call.invalid({to_string(which), " is read-only"});
        const std::size_t room =
            loaded.limits.device.max_shared_memory_per_block - loaded.limits.static_shared;
        if (which == max_dynamic_shared_bytes && std::cmp_greater(value, room)) {
          return call.invalid(
              {to_string(which), " of ", value, " exceeds this kernel's limit of ", room});
        }
        const std::scoped_lock lock{context.parts.get<detail::Kernels>().mutex};
        const CUresult status = loaded.set(static_cast<CUfunction_attribute>(which), value);
        if (status == CUDA_ERROR_INVALID_VALUE)
          return call.invalid({to_string(which), " cannot be ", value});
        if (status == CUDA_ERROR_NOT_PERMITTED)
          return call.fail(cudaErrorNotPermitted,
                           {to_string(which), " was fixed when the kernel was compiled"});
        return call(status);
      });
}

/// Sets the preference for all later launches of the kernel on its device, by any thread.
inline Result<void> set_cache_preference(const AnyKernel& kernel, CachePreference preference) {
  return detail::KernelAccess::visit(
      kernel, "set_cache_preference",
      [&](const detail::Kernel& loaded, detail::Context&, const detail::Call& call) {
        return call(loaded.set(static_cast<CUfunc_cache>(preference)));
      });
}

}  // namespace culvert

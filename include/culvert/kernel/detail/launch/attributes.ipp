#pragma once

#include <culvert/kernel/attributes.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY std::string culvert_describe(KernelAttribute which) {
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

CULVERT_DETAIL_BODY std::string culvert_describe(CachePreference preference) {
  constexpr const char* names[] = {"none", "shared", "l1", "equal"};
  const auto index = static_cast<std::size_t>(preference);
  return index < std::size(names) ? names[index] : detail::text({"preference ", index});
}

CULVERT_DETAIL_BODY std::string culvert_describe(const KernelAttributes& all) {
  return detail::text({all.registers, " registers; ", all.static_shared_bytes, " shared, ",
                       all.constant_bytes, " constant and ", all.local_bytes,
                       " local bytes; up to ", all.max_threads_per_block, " threads; PTX ",
                       to_string(all.ptx_version), ", binary ", to_string(all.binary_version)});
}

CULVERT_DETAIL_BODY Result<void> preload(const AnyKernel& kernel) {
  return detail::KernelAccess::visit(
      kernel, "preload",
      [](const detail::Kernel&, detail::Context&, const detail::Call&) { return Result<void>{}; });
}

CULVERT_DETAIL_BODY Result<int> kernel_attribute(const AnyKernel& kernel, KernelAttribute which) {
  return detail::KernelAccess::visit(
      kernel, "kernel_attribute",
      [&](const detail::Kernel& loaded, detail::Context&, const detail::Call& call) -> Result<int> {
        int value = 0;
        const CUresult status = loaded.get(static_cast<CUfunction_attribute>(which), value);
        if (status == CUDA_ERROR_INVALID_VALUE)
          return call.invalid({"this driver does not know ", to_string(which)});
        CULVERT_DETAIL_TRY(call(status));
        return value;
      });
}

CULVERT_DETAIL_BODY Result<KernelAttributes> kernel_attributes(const AnyKernel& kernel) {
  using enum KernelAttribute;
  CULVERT_DETAIL_ASSIGN(const int register_count, kernel_attribute(kernel, registers));
  CULVERT_DETAIL_ASSIGN(const int shared, kernel_attribute(kernel, static_shared_bytes));
  CULVERT_DETAIL_ASSIGN(const int constant, kernel_attribute(kernel, constant_bytes));
  CULVERT_DETAIL_ASSIGN(const int local, kernel_attribute(kernel, local_bytes));
  CULVERT_DETAIL_ASSIGN(const int threads, kernel_attribute(kernel, max_threads_per_block));
  CULVERT_DETAIL_ASSIGN(const int ptx, kernel_attribute(kernel, ptx_version));
  CULVERT_DETAIL_ASSIGN(const int binary, kernel_attribute(kernel, binary_version));
  return KernelAttributes{.registers = register_count,
                          .static_shared_bytes = static_cast<std::size_t>(shared),
                          .constant_bytes = static_cast<std::size_t>(constant),
                          .local_bytes = static_cast<std::size_t>(local),
                          .max_threads_per_block = threads,
                          .ptx_version = {ptx / 10, ptx % 10},
                          .binary_version = {binary / 10, binary % 10}};
}

CULVERT_DETAIL_BODY Result<void> set_kernel_attribute(const AnyKernel& kernel,
                                                      KernelAttribute which, int value) {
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
        const std::scoped_lock lock{context.base().parts.get<detail::Kernels>().mutex};
        const CUresult status = loaded.set(static_cast<CUfunction_attribute>(which), value);
        if (status == CUDA_ERROR_INVALID_VALUE)
          return call.invalid({to_string(which), " cannot be ", value});
        if (status == CUDA_ERROR_NOT_PERMITTED)
          return call.fail(cudaErrorNotPermitted,
                           {to_string(which), " was fixed when the kernel was compiled"});
        return call(status);
      });
}

CULVERT_DETAIL_BODY Result<void> set_cache_preference(const AnyKernel& kernel,
                                                      CachePreference preference) {
  return detail::KernelAccess::visit(
      kernel, "set_cache_preference",
      [&](const detail::Kernel& loaded, detail::Context&, const detail::Call& call) {
        return call(loaded.set(static_cast<CUfunc_cache>(preference)));
      });
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

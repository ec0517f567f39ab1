#pragma once

// A kernel that is loaded in one context, and the cache of those that are compiled in.

#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/reclaim.hpp>
#include <culvert/kernel/detail/demangle.hpp>
#include <culvert/kernel/detail/limits.hpp>

#include <atomic>
#include <memory>
#include <mutex>

namespace culvert::detail {

struct Kernel {
  // The runtime keeps the attributes of a compiled-in kernel on its `handle`. One that is set on
  // `function` would be hidden from raw calls, and would override theirs for good.
  CUresult get(CUfunction_attribute which, int& value) const noexcept {
    return handle != nullptr ? driver().KernelGetAttribute(&value, which, handle, device)
                             : driver().FuncGetAttribute(&value, which, function);
  }
  [[nodiscard]] CUresult set(CUfunction_attribute which, int value) const noexcept {
    return handle != nullptr ? driver().KernelSetAttribute(which, value, handle, device)
                             : driver().FuncSetAttribute(function, which, value);
  }
  [[nodiscard]] CUresult set(CUfunc_cache preference) const noexcept {
    return handle != nullptr ? driver().KernelSetCacheConfig(handle, preference, device)
                             : driver().FuncSetCacheConfig(function, preference);
  }

  CUfunction function = nullptr;
  CUkernel handle = nullptr;  ///< Null for a module's.
  int device = 0;
  Tracked* owner = nullptr;  ///< Its module, if it is not compiled in.
  KernelLimits limits;
  List<Parameter> parameters;
  std::string mangled_name;
};

/// Loads `function` and reads all about it. Its context is current.
inline Result<Kernel> read_kernel(CUfunction function, const Context& context, const Call& call) {
  const Driver& api = driver();
  Kernel kernel{};
  kernel.function = function;
  kernel.device = context.device;
  KernelLimits& limits = kernel.limits;
  CULVERT_TRY(call(with_reclaim([&] { return api.FuncLoad(function); })));

  const char* name = nullptr;
  CULVERT_TRY(call(api.FuncGetName(&name, function)));
  kernel.mangled_name = name;
  for (std::size_t offset = 0, size = 0;;) {
    const CUresult status =
        api.FuncGetParamInfo(function, kernel.parameters.size(), &offset, &size);
    if (status == CUDA_ERROR_INVALID_VALUE) break;  // Past the last.
    CULVERT_TRY(call(status));
    kernel.parameters.push_back(
        {static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(size)});
  }

  const Device device{context.device};
  CULVERT_ASSIGN(limits.device, device.limits(call.where));
  CULVERT_ASSIGN(const int clusters, device.attribute(cudaDevAttrClusterLaunch, call.where));
  limits.has_clusters = clusters != 0;
  CUresult status = CUDA_SUCCESS;
  const auto attribute = [&](CUfunction_attribute which) {
    int value = 0;
    if (status == CUDA_SUCCESS) status = api.FuncGetAttribute(&value, which, function);
    return value;
  };
  limits.max_threads = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  limits.registers = attribute(CU_FUNC_ATTRIBUTE_NUM_REGS);
  limits.static_shared = static_cast<std::size_t>(attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
  limits.ptx_version = attribute(CU_FUNC_ATTRIBUTE_PTX_VERSION);
  if (limits.has_clusters) {
    limits.fixed_cluster = {attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH),
                            attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT),
                            attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)};
  }
  CULVERT_TRY(call(status));
  return kernel;
}

/// The compiled-in kernels of one context, by address. Read without a lock.
struct Kernels {
  static constexpr Part part = Part::kernels;

  struct Entry {
    const void* address;
    Kernel kernel;
    Entry* next;
  };

  std::atomic<Entry*>& bucket(const void* address) noexcept {
    return buckets[(address_of(address) * 0x9E3779B97F4A7C15ULL) >> 56];
  }
  const Kernel* find(const void* address) noexcept {
    const Entry* entry = bucket(address).load(std::memory_order_acquire);
    while (entry != nullptr && entry->address != address) entry = entry->next;
    return entry != nullptr ? &entry->kernel : nullptr;
  }

  std::atomic<Entry*> buckets[256]{};
  std::mutex mutex;  ///< Held to add an entry, and to raise any kernel's shared memory.
};

/// Lets `kernel` have `bytes` of dynamic shared memory. Only ever raises, so that threads do not
/// undo each other's. Its context is current.
inline Result<void> allow_shared_memory(const Kernel& kernel, std::size_t bytes, Context& context,
                                        const Call& call) {
  if (bytes == 0) return {};
  constexpr auto attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  const auto wanted = static_cast<int>(bytes);
  int allowed = 0;
  CULVERT_TRY(call(kernel.get(attribute, allowed)));
  if (allowed >= wanted) return {};
  const std::scoped_lock lock{context.parts.get<Kernels>().mutex};
  CULVERT_TRY(call(kernel.get(attribute, allowed)));
  return allowed >= wanted ? Result<void>{} : call(kernel.set(attribute, wanted));
}

/// The virtual architectures of the calling file, as nvcc lists them: 900 for 9.0.
template <int... Targets>
struct CompiledFor {
  static std::string list() {
    std::string all;
    ((all += text({all.empty() ? "" : ", ", Targets / 100, ".", Targets % 100 / 10})), ...);
    return all;
  }
};

#if defined(__CUDA_ARCH_LIST__)
#define CULVERT_DETAIL_COMPILED_FOR ::culvert::detail::CompiledFor<__CUDA_ARCH_LIST__>
#else
#define CULVERT_DETAIL_COMPILED_FOR ::culvert::detail::CompiledFor<>
#endif

CULVERT_DETAIL_COLD inline Error explain_missing_kernel(cudaError_t code,
                                                        const std::string& targets,
                                                        const Context& context, const Call& call) {
  if (code == cudaErrorInvalidDeviceFunction || code == cudaErrorInvalidResourceHandle ||
      code == cudaErrorInvalidSymbol) {
    return call.fail(cudaErrorInvalidDeviceFunction,
                     {"this is not a __global__ function, or another shared library, with a static "
                      "CUDA runtime of its own, defines it"});
  }
  const auto capability = Device{context.device}.compute_capability();
  if (code != cudaErrorNoKernelImageForDevice || !capability) return call.fail(code);
  return call.fail(code, {"the kernel has no binary for this GPU's compute capability of ",
                          to_string(*capability),
                          targets.empty() ? "" : "; this file was compiled for " + targets,
                          ": add -arch=sm_", capability->major, capability->minor});
}

/// Local, because each library may have its own runtime, which knows only that library's kernels.
CULVERT_DETAIL_LOCAL CULVERT_DETAIL_OUT_OF_LINE inline Result<const Kernel*> load_kernel(
    const void* address, Context& context, const Call& call, std::string (*targets)()) {
  if (address == nullptr) return call.invalid({"the kernel is null"});
  ContextScope scope;
  CULVERT_TRY(call(scope.enter(context.handle)));
  const RelaxedScope relaxed;
  CUfunction function = nullptr;
  cudaKernel_t handle = nullptr;
  const CUresult status = with_reclaim([&] {
    const cudaError_t found = cudaGetKernel(&handle, address);
    return check(found) ? driver().KernelGetFunction(&function, handle)
                        : static_cast<CUresult>(found);
  });
  if (status != CUDA_SUCCESS)
    return explain_missing_kernel(to_runtime(status), targets(), context, call);
  CULVERT_ASSIGN(Kernel kernel, read_kernel(function, context, call));

  kernel.handle = handle;
  pin_library(address);  // Or the address might come to mean another kernel.
  auto& kernels = context.parts.get<Kernels>();
  const std::scoped_lock lock{kernels.mutex};
  if (kernels.find(address) == nullptr) {
    auto& first = kernels.bucket(address);
    first = new Kernels::Entry{address, std::move(kernel), first};
  }
  return kernels.find(address);
}

/// The `__global__` function at `address`. The first call in a context loads it, which waits for
/// running kernels.
template <class Targets = CULVERT_DETAIL_COMPILED_FOR>
CULVERT_DETAIL_LOCAL inline Result<const Kernel*> find_kernel(const void* address, Context& context,
                                                              const Call& call) {
  if (const Kernel* known = context.parts.get<Kernels>().find(address)) return known;
  return load_kernel(address, context, call, &Targets::list);
}

}  // namespace culvert::detail

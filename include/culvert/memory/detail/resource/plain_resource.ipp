#pragma once

#include <culvert/memory/plain_resource.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<std::shared_ptr<PlainResource>> PlainResource::create(
    MemoryKind kind, DeviceChoice device, Location where) {
  detail::pin_this_library();
  std::shared_ptr<PlainResource> resource{new PlainResource{kind}};
  if (kind == MemoryKind::host) return resource;
  CULVERT_DETAIL_ASSIGN(const detail::Context* context,
                        detail::any_context(device, {"PlainResource::create", where}));
  resource->device_ = context->device;
  CULVERT_DETAIL_ASSIGN(const int pools,
                        Device{context->device}.attribute(cudaDevAttrMemoryPoolsSupported, where));
  // cudaFreeAsync also takes cudaMalloc's memory, and unlike cudaFree waits for no kernel. But it
  // needs the address space of a pool.
  const bool frees_at_once =
      kind == MemoryKind::device && pools != 0 && !detail::has_address_limit();
  resource->mode_ = frees_at_once ? ReleaseMode::when_idle : ReleaseMode::blocking;
  return resource;
}

CULVERT_DETAIL_INLINE Result<void*> PlainResource::allocate(std::size_t bytes,
                                                            cudaStream_t /*stream*/) {
  const detail::Call call{"PlainResource::allocate", Location::current()};
  void* memory = nullptr;
  if (kind_ == MemoryKind::host) {
    if (bytes <= PTRDIFF_MAX) memory = ::operator new(bytes, host_alignment, std::nothrow);
    if (memory == nullptr) return call.fail(cudaErrorMemoryAllocation);
    return memory;
  }
  CULVERT_DETAIL_ASSIGN(const detail::Context* context, this->context(call));
  CUdeviceptr address = 0;
  CULVERT_DETAIL_TRY(call(run_in(*context, [&] {
    const detail::Driver& api = detail::driver();
    switch (kind_) {
      case MemoryKind::pinned:
        return api.MemHostAlloc(&memory, bytes,
                                CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
      case MemoryKind::managed: return api.MemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL);
      default: return api.MemAlloc(&address, bytes);
    }
  })));
  return memory != nullptr ? memory : detail::to_pointer(address);
}

CULVERT_DETAIL_INLINE void PlainResource::deallocate(void* memory, std::size_t /*bytes*/,
                                                     cudaStream_t /*stream*/) noexcept {
  if (kind_ == MemoryKind::host) return ::operator delete(memory, host_alignment);
  const Result<detail::Context*> home =
      detail::context_holding(memory, device_, {"freeing memory", Location::current()});
  if (!home) return report_error(home.error());
  detail::report_release(run_in(**home, [&] { return free_in(**home, memory); }), "freeing memory");
}

CULVERT_DETAIL_BODY Result<detail::Context*> PlainResource::context(
    const detail::Call& call) const {
  return detail::context_on(device_, call);
}

CULVERT_DETAIL_BODY CUresult PlainResource::free_in(detail::Context& home,
                                                    void* memory) const noexcept {
  const detail::Driver& api = detail::driver();
  if (kind_ == MemoryKind::pinned) return api.MemFreeHost(memory);
  if (mode_ == ReleaseMode::blocking) return api.MemFree(detail::address_of(memory));
  CUstream idle = nullptr;
  CUresult status = get_private_stream(home, idle);
  if (status == CUDA_SUCCESS) status = api.MemFreeAsync(detail::address_of(memory), idle);
  // The address space was limited after the resource was made. Waiting is better than leaking.
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return api.MemFree(detail::address_of(memory));
  // The memory goes back to the system only once the host has seen the free complete.
  if (status == CUDA_SUCCESS) api.StreamSynchronize(idle);
  return status;
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/lifetime/detail/residence.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Result<PointerFacts> inspect(const void* pointer, const Call& call) {
  unsigned type = 0;
  unsigned managed = 0;
  PointerFacts facts;
  CUpointer_attribute questions[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
      CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* answers[] = {&type, &managed, static_cast<void*>(&facts.pool), &facts.device};
  CULVERT_DETAIL_TRY(
      call(driver().PointerGetAttributes(4, questions, answers, address_of(pointer))));
  if (type == CU_MEMORYTYPE_HOST) facts.residence = Residence::pinned;
  if (type == CU_MEMORYTYPE_DEVICE) facts.residence = Residence::device;
  if (managed != 0) facts.residence = Residence::managed;
  return facts;
}

CULVERT_DETAIL_BODY std::uint64_t allocation_at(const void* pointer) noexcept {
  unsigned long long id = 0;
  CUpointer_attribute question = CU_POINTER_ATTRIBUTE_BUFFER_ID;
  void* answer = &id;
  driver().PointerGetAttributes(1, &question, &answer, address_of(pointer));
  return id;
}

CULVERT_DETAIL_BODY Result<Residence> residence_of(const Use& use, const Call& call) {
  if (is_owner_error(use.owner)) return explain_owner_error(use.owner, call);
  if (use.owner != nullptr && use.owner->residence != Residence::unknown)
    return use.owner->residence;
  CULVERT_DETAIL_ASSIGN(const PointerFacts facts, inspect(use.data, call));
  return facts.residence;
}

CULVERT_DETAIL_BODY Result<bool> can_reach(const void* pointer, const Context& context,
                                           const Call& call) {
  CULVERT_DETAIL_ASSIGN(const PointerFacts facts, inspect(pointer, call));
  CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  CUdeviceptr alias = 0;
  CULVERT_DETAIL_TRY(call(run_in(context, [&] {
    CUmemLocation device{CU_MEM_LOCATION_TYPE_DEVICE, context.device};
    if (facts.pool != nullptr) return driver().MemPoolGetAccess(&access, facts.pool, &device);
    CUpointer_attribute question = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    void* answer = &alias;
    const CUresult status =
        driver().PointerGetAttributes(1, &question, &answer, address_of(pointer));
    return status == CUDA_ERROR_INVALID_VALUE ? CUDA_SUCCESS : status;  // It has no address there.
  })));
  return access != CU_MEM_ACCESS_FLAGS_PROT_NONE || alias == address_of(pointer);
}

CULVERT_DETAIL_BODY Result<void> check_reach(std::span<const Use> uses, Accessor accessor,
                                             const Context& context, const Call& call) {
  for (const Use& use : uses) {
    const Tracked* const owner = use.owner;
    if (owner == nullptr || is_owner_error(owner) || !owner->is_remote(context)) continue;
    if (use.access == Access::keep || use.bytes == 0) continue;
    if (accessor == Accessor::transfer) {
      CULVERT_DETAIL_ASSIGN(const PointerFacts facts, inspect(use.data, call));
      if (facts.pool == nullptr) continue;
    }
    CULVERT_DETAIL_ASSIGN(const bool reached, can_reach(use.data, context, call));
    if (reached) continue;
    if (owner->has_device_alias) {
      return call.fail(
          cudaErrorNotSupported,
          {"device ", context.device, " cannot use the host's address of the memory at ", use.data,
           ", which was pinned in place: copy it, or allocate a PinnedBuffer"});
    }
    return call.fail(cudaErrorInvalidDevice,
                     {"the buffer at ", use.data, " is on device ", owner->context->device,
                      ", which the stream's device ", context.device,
                      " cannot reach: copy it there, or call enable_peer_access"});
  }
  return {};
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/memory/managed.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<CUmemLocation> culvert_resolve(MemoryLocation place, int own_device,
                                                          const detail::Call& call) {
  if (place.location_.type == CU_MEM_LOCATION_TYPE_INVALID) {
    return CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE, own_device};
  }
  if (place.location_.type == CU_MEM_LOCATION_TYPE_DEVICE) {
    CULVERT_DETAIL_TRY(detail::check_ordinal(place.location_.id, call));
  }
  return place.location_;
}

CULVERT_DETAIL_BODY std::string culvert_describe(MemoryLocation place) {
  if (place.location_.type == CU_MEM_LOCATION_TYPE_INVALID) return "the default device";
  if (place.location_.type == CU_MEM_LOCATION_TYPE_HOST) return "the host";
  return to_string(Device{place.location_.id});
}

namespace detail {

CULVERT_DETAIL_BODY Result<void> check_managed(const Use& use, const Call& call) {
  if (use.bytes == 0 && !detail::is_owner_error(use.owner)) return {};
  CULVERT_DETAIL_ASSIGN(const Residence residence, residence_of(use, call));
  if (residence == Residence::managed) return {};
  return call.invalid({"the memory at ", use.data, " is not managed: use a ManagedBuffer"});
}

CULVERT_DETAIL_BODY Result<void> check_migration(CUresult status, const Call& call) {
  if (status != CUDA_ERROR_INVALID_DEVICE) return call(status);
  return call.fail(cudaErrorInvalidDevice, {"the device cannot migrate managed memory on demand "
                                            "(cudaDevAttrConcurrentManagedAccess is 0)"});
}

CULVERT_DETAIL_BODY Result<void> attach(const Operation& operation, const Use& use, Attach scope) {
  const Call& call = operation.call;
  if (scope != Attach::single && scope != Attach::global && scope != Attach::host) {
    return call.invalid({static_cast<int>(scope), " is not an Attach"});
  }
  if (scope == Attach::single && operation.stream == CU_STREAM_LEGACY) {
    return call.invalid({"memory cannot be attached to the legacy stream alone: create a Stream"});
  }
  const CUresult status = driver().StreamAttachMemAsync(operation.stream, address_of(use.data),
                                                        use.bytes, static_cast<unsigned>(scope));
  CUdeviceptr start = 0;
  std::size_t whole = 0;
  if (status == CUDA_ERROR_INVALID_VALUE &&
      driver().MemGetAddressRange(&start, &whole, address_of(use.data)) == CUDA_SUCCESS &&
      whole != use.bytes) {
    return call.invalid({"only a whole allocation can be attached, and this is ", use.bytes,
                         " of its ", whole, " bytes"});
  }
  return call(status);
}

CULVERT_DETAIL_BODY Result<void> advise(const Use& use, Advice advice, MemoryLocation place,
                                        const Call& call) {
  CULVERT_DETAIL_TRY(load_driver(call));
  CULVERT_DETAIL_TRY(check_managed(use, call));
  if (use.bytes == 0) return {};
  const Context* context = use.owner != nullptr ? use.owner->context : nullptr;
  if (context == nullptr) {
    CULVERT_DETAIL_ASSIGN(context, current_context(call));
  }
  CULVERT_DETAIL_ASSIGN(const CUmemLocation location,
                        culvert_resolve(place, context->device, call));
  const CUresult status = run_in(*context, [&] {
    return driver().MemAdvise(address_of(use.data), use.bytes, static_cast<CUmem_advise>(advice),
                              location);
  });
  return check_migration(status, call);
}

}  // namespace detail

CULVERT_DETAIL_BODY std::string culvert_describe(Attach scope) {
  if (scope == Attach::single) return "single";
  return scope == Attach::global ? "global" : "host";
}

CULVERT_DETAIL_BODY std::string culvert_describe(Advice advice) {
  switch (advice) {
    case Advice::read_mostly: return "read mostly";
    case Advice::unset_read_mostly: return "unset read mostly";
    case Advice::preferred_location: return "preferred location";
    case Advice::unset_preferred_location: return "unset preferred location";
    case Advice::accessed_by: return "accessed by";
    default: return "unset accessed by";
  }
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

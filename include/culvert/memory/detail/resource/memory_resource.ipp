#pragma once

#include <culvert/memory/memory_resource.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

CULVERT_DETAIL_BODY ResourceState& state_of(MemoryResource& resource) noexcept {
  return resource.state_;
}

CULVERT_DETAIL_BODY bool account(MemoryResource& resource, std::size_t bytes, Flow flow) noexcept {
  const Accountant count = state_of(resource).account;
  return count == nullptr || count(resource, bytes, flow);
}

CULVERT_DETAIL_BODY ResourceState::~ResourceState() {
  for (OwnStream* own = streams_; own != nullptr;) delete std::exchange(own, own->next);
}

CULVERT_DETAIL_BODY CUresult ResourceState::stream_in(Context& context, CUstream& stream) noexcept {
  if (is_builtin) return get_private_stream(context, stream);
  OwnStream* first = streams_;
  for (const OwnStream* own = first; own != nullptr; own = own->next) {
    if (&own->lane->stream_context != &context) continue;
    own->lane->has_frees = true;
    stream = own->lane->stream;
    return CUDA_SUCCESS;
  }
  const CUresult status = run_in(context, [&] {
    return driver().StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0);
  });
  if (status != CUDA_SUCCESS) return status;
  auto* const made =
      new OwnStream{OwnedLane::adopt(context, stream, CU_STREAM_NON_BLOCKING, 0), first};
  while (!streams_.compare_exchange_weak(made->next, made)) {
  }
  return CUDA_SUCCESS;
}

}  // namespace detail

CULVERT_DETAIL_BODY std::string culvert_describe(MemoryKind kind) {
  constexpr const char* names[] = {"host", "pinned", "managed", "device"};
  return names[static_cast<int>(kind)];
}

CULVERT_DETAIL_BODY std::string culvert_describe(const MemoryResource& resource) {
  return detail::text({"MemoryResource(", to_string(resource.kind()), ", release ",
                       to_string(resource.release_mode()), ")"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

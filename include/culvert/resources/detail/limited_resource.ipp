#pragma once

#include <culvert/memory/detail/tracking/counted_resource.hpp>
#include <culvert/resources/detail/limited_resource.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY bool LimitedResource::reserve(std::size_t bytes) noexcept {
  for (std::size_t used = used_; bytes <= limit_ - used;) {
    if (used_.compare_exchange_weak(used, used + bytes)) return true;
  }
  return false;
}

CULVERT_DETAIL_BODY bool LimitedResource::count_shelved(MemoryResource& resource, std::size_t bytes,
                                                        Flow flow) noexcept {
  auto& self = static_cast<LimitedResource&>(resource);
  if (flow == Flow::out && !self.reserve(bytes)) return false;
  const bool counted = account(*self.upstream_, bytes, flow);
  if (flow == Flow::in || !counted) self.used_ -= bytes;
  return counted;
}

CULVERT_DETAIL_INLINE Result<void*> LimitedResource::allocate(std::size_t bytes,
                                                              cudaStream_t stream) {
  if (!reserve(bytes)) {
    return Error{
        cudaErrorMemoryAllocation, "allocating workspace",
        text({"the workspace has ", limit_ - used_, " bytes left of its limit of ", limit_})};
  }
  Result<void*> memory = upstream_->allocate(bytes, stream);
  if (!memory || *memory == nullptr) used_ -= bytes;
  return memory;
}

CULVERT_DETAIL_INLINE void LimitedResource::deallocate(void* memory, std::size_t bytes,
                                                       cudaStream_t stream) noexcept {
  upstream_->deallocate(memory, bytes, stream);
  used_ -= bytes;
}

CULVERT_DETAIL_BODY Workspace::Workspace(const std::shared_ptr<MemoryResource>& upstream,
                                         std::size_t limit, TrackedKind kind, int device)
    : limited_(std::make_shared<LimitedResource>(trackers().uncounted(upstream), limit)),
      kind_(kind),
      device_(device) {}

CULVERT_DETAIL_BODY std::shared_ptr<MemoryResource> Workspace::resource() {
  const std::scoped_lock lock{mutex_};
  const std::size_t generation = trackers().generation;
  if (std::exchange(generation_, generation) != generation) {
    counted_ = trackers().counted(limited_, kind_, device_);
  }
  return counted_;
}

CULVERT_DETAIL_BODY Result<WorkspaceOptions> resolve(WorkspaceOptions options, int device,
                                                     const Call& call) {
  for (auto* upstream : {&options.upstream, &options.large_upstream}) {
    if (!*upstream) {
      CULVERT_DETAIL_ASSIGN(*upstream, default_resource(MemoryKind::device, device, call));
    } else if ((*upstream)->kind() != MemoryKind::device) {
      return call.invalid({"a workspace holds device memory, but its resource gives ",
                           to_string((*upstream)->kind()), " memory"});
    }
  }
  if (!options.limit) {
    CULVERT_DETAIL_ASSIGN(const MemoryInfo memory, Device{device}.memory(call.where));
    options.limit = memory.total / 4;
  }
  return options;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

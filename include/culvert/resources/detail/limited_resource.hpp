#pragma once

// The resources under a workspace.

#include <culvert/resources/workspace.hpp>

#include <atomic>
#include <memory>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class LimitedResource final : public MemoryResource {
 public:
  LimitedResource(std::shared_ptr<MemoryResource> upstream, std::size_t limit) noexcept
      : upstream_(std::move(upstream)), limit_(limit) {
    state_of(*this).stand_before(state_of(*upstream_), &count_shelved);
  }

  [[nodiscard]] MemoryKind kind() const noexcept override { return upstream_->kind(); }
  [[nodiscard]] ReleaseMode release_mode() const noexcept override {
    return upstream_->release_mode();
  }
  CULVERT_DETAIL_INLINE Result<void*> allocate(std::size_t bytes, cudaStream_t stream) override;
  CULVERT_DETAIL_INLINE void deallocate(void* memory, std::size_t bytes,
                                        cudaStream_t stream) noexcept override;
  void trim() noexcept override { upstream_->trim(); }
  [[nodiscard]] std::size_t max_bytes() const noexcept override { return limit_; }

  [[nodiscard]] WorkspaceUsage usage() const noexcept { return {used_.load(), limit_}; }

 private:
  /// Counts `bytes` as used, unless that exceeds the limit.
  bool reserve(std::size_t bytes) noexcept;
  static bool count_shelved(MemoryResource& resource, std::size_t bytes, Flow flow) noexcept;

  std::shared_ptr<MemoryResource> upstream_;
  std::size_t limit_;
  std::atomic<std::size_t> used_{0};
};

/// A limited resource that the running trackers count as `kind`, and not as device memory.
class Workspace {
 public:
  Workspace(const std::shared_ptr<MemoryResource>& upstream, std::size_t limit, TrackedKind kind,
            int device);

  std::shared_ptr<MemoryResource> resource();

  [[nodiscard]] WorkspaceUsage usage() const noexcept { return limited_->usage(); }

 private:
  std::shared_ptr<LimitedResource> limited_;
  TrackedKind kind_;
  int device_;
  std::mutex mutex_;
  std::shared_ptr<MemoryResource> counted_;
  std::size_t generation_ = 0;
};

/// Fills in what `options` leaves open, and checks the rest.
Result<WorkspaceOptions> resolve(WorkspaceOptions options, int device, const Call& call);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/resources/detail/limited_resource.ipp>
#endif

#pragma once

#include <culvert/memory/detail/counted_resource.hpp>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

namespace culvert {

/// Where the scratch memory of a `Resources` comes from. A null resource stands for the device's
/// default at the time that the `Resources` is made.
struct WorkspaceOptions {
  /// The most bytes that `workspace` gives out at once. By default a quarter of the GPU's memory.
  std::optional<std::size_t> limit{};
  std::shared_ptr<MemoryResource> upstream{};        ///< Device memory for `workspace`.
  std::shared_ptr<MemoryResource> large_upstream{};  ///< Device memory for `large_workspace`.
};

/// How full a workspace is, in bytes.
struct WorkspaceUsage {
  std::size_t used = 0;   ///< Given out, including releases that still wait for the GPU.
  std::size_t limit = 0;  ///< The most that `used` can be.

  /// What is left, to size batches by.
  [[nodiscard]] std::size_t available() const noexcept { return limit - used; }
};

namespace detail {

class LimitedResource final : public MemoryResource {
 public:
  LimitedResource(std::shared_ptr<MemoryResource> upstream, std::size_t limit) noexcept
      : upstream_(std::move(upstream)), limit_(limit) {}

  [[nodiscard]] MemoryKind kind() const noexcept override { return upstream_->kind(); }
  [[nodiscard]] ReleaseMode release_mode() const noexcept override {
    return upstream_->release_mode();
  }
  Result<void*> allocate(std::size_t bytes, cudaStream_t stream) override {
    std::size_t used = used_.load();
    do {
      if (bytes > limit_ - used) {
        return Error{
            cudaErrorMemoryAllocation, "allocating workspace",
            text({"the workspace has ", limit_ - used, " bytes left of its limit of ", limit_})};
      }
    } while (!used_.compare_exchange_weak(used, used + bytes));
    Result<void*> memory = upstream_->allocate(bytes, stream);
    if (!memory || *memory == nullptr) used_ -= bytes;
    return memory;
  }
  void deallocate(void* memory, std::size_t bytes, cudaStream_t stream) noexcept override {
    upstream_->deallocate(memory, bytes, stream);
    used_ -= bytes;
  }
  void trim() noexcept override { upstream_->trim(); }
  [[nodiscard]] std::size_t max_bytes() const noexcept override { return limit_; }

  [[nodiscard]] WorkspaceUsage usage() const noexcept { return {used_.load(), limit_}; }

 private:
  std::shared_ptr<MemoryResource> upstream_;
  std::size_t limit_;
  std::atomic<std::size_t> used_{0};
};

/// A limited resource that the running trackers count as `kind`, and not as what is under it.
class Workspace {
 public:
  Workspace(const std::shared_ptr<MemoryResource>& upstream, std::size_t limit, TrackedKind kind,
            int device)
      : limited_(std::make_shared<LimitedResource>(trackers().uncounted(upstream), limit)),
        kind_(kind),
        device_(device) {}

  std::shared_ptr<MemoryResource> resource() {
    const std::scoped_lock lock{mutex_};
    const std::size_t generation = trackers().generation;
    if (std::exchange(generation_, generation) != generation) {
      counted_ = trackers().counted(limited_, kind_, device_);
    }
    return counted_;
  }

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
inline Result<WorkspaceOptions> resolve(WorkspaceOptions options, int device, const Call& call) {
  for (auto* upstream : {&options.upstream, &options.large_upstream}) {
    if (!*upstream) {
      CULVERT_ASSIGN(*upstream, default_resource(MemoryKind::device, device, call));
    } else if ((*upstream)->kind() != MemoryKind::device) {
      return call.invalid({"a workspace holds device memory, but its resource gives ",
                           to_string((*upstream)->kind()), " memory"});
    }
  }
  if (!options.limit) {
    CULVERT_ASSIGN(const MemoryInfo memory, Device{device}.memory(call.where));
    options.limit = memory.total / 4;
  }
  return options;
}

}  // namespace detail

/// @cond
inline std::string culvert_describe(const WorkspaceOptions& options) {
  return options.limit ? detail::text({"WorkspaceOptions(limit of ", *options.limit, " bytes)"})
                       : "WorkspaceOptions(default limit)";
}
inline std::string culvert_describe(WorkspaceUsage usage) {
  return detail::text({usage.used, " of ", usage.limit, " workspace bytes used"});
}
/// @endcond

}  // namespace culvert

#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include <culvert/memory/default_resource.hpp>
#include <culvert/memory/memory_counters.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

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

/// @cond
inline std::string culvert_describe(const WorkspaceOptions& options) {
  return options.limit ? detail::text({"WorkspaceOptions(limit of ", *options.limit, " bytes)"})
                       : "WorkspaceOptions(default limit)";
}
inline std::string culvert_describe(WorkspaceUsage usage) {
  return detail::text({usage.used, " of ", usage.limit, " workspace bytes used"});
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

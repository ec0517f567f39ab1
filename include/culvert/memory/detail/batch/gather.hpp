#pragma once

// Loads and launches the kernel of a `CopyBatch`. Its table is its parameter, so it needs no
// memory, and a graph or a `Replay` holds it like any other argument.

#include <culvert/memory/detail/batch/gather_ptx.hpp>
#include <culvert/memory/detail/batch/overlap.hpp>
#include <culvert/stream/target.hpp>

#include <atomic>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The kernel in one context and its partitions, where it stays loaded. Contexts have no other part
/// of this name.
class Gather {
 public:
  static constexpr char part[] = "Gather";
  /// A launch costs more the longer its parameters are, so there is a kernel for each of these.
  static constexpr std::size_t table_rows[] = {16, 64, 256, 1024, 2040};
  static constexpr std::size_t most_rows = 2040;

  static Gather& of(Context& context) { return context.base().parts.get<Gather>(); }

  /// Waits for running kernels, unless it is loaded already.
  CUresult load(const Context& context) noexcept;

  /// Whether it is loaded. Loads it if that seems to wait for nothing.
  [[nodiscard]] bool is_ready(const Operation& operation) noexcept;

  /// Launches `count` copies, of at most `most_rows`.
  Result<void> submit(Operation& operation, const BatchCopy* const* copies, std::size_t count,
                      std::span<const Use> uses) const;

 private:
  std::mutex mutex_;
  std::atomic<bool> loaded_{false};
  std::atomic<bool> refused_{false};  ///< The GPU is too old, or the driver cannot compile PTX.
  CUfunction functions_[std::size(table_rows)]{};
  Parameter parameters_[std::size(table_rows)]{};  ///< A round points to these.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/batch/gather.ipp>
#endif

#pragma once

// Loads and launches the kernel of a `CopyBatch`. Its table is its parameter, so it needs no
// memory, and a graph or a `Replay` holds it like any other argument.

#include <culvert/memory/detail/batch/gather_ptx.hpp>
#include <culvert/stream/detail/operation.hpp>

#include <atomic>
#include <mutex>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

/// The kernel in one context, where it stays loaded. Contexts have no other part of this name.
class Gather {
 public:
  static constexpr Part part = Part::memory;
  /// A launch costs more the longer its parameters are, so there is a kernel for each of these.
  static constexpr std::size_t table_rows[] = {16, 168, 512, 1360};
  static constexpr std::size_t most_rows = 1360;

  /// Waits for running kernels, unless it is loaded already.
  CUresult load(const Context& context) noexcept;

  /// Whether it is loaded. Loads it if that seems to wait for nothing.
  [[nodiscard]] bool is_ready(const Operation& operation) noexcept;

  /// Launches `count` rows, of at most `most_rows`. `table` has room for `room_for(count)`.
  Result<void> submit(Operation& operation, GatherRow* table, std::size_t count,
                      std::span<const Use> uses) const;
  static std::size_t room_for(std::size_t count) noexcept { return table_rows[variant_for(count)]; }

 private:
  static std::size_t variant_for(std::size_t count) noexcept {
    std::size_t variant = 0;
    while (table_rows[variant] < count && table_rows[variant] != most_rows) ++variant;
    return variant;
  }

  std::mutex mutex_;
  std::atomic<bool> loaded_{false};
  std::atomic<bool> refused_{false};  ///< The GPU is too old, or the driver cannot compile PTX.
  CUfunction functions_[std::size(table_rows)]{};
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/batch/gather.ipp>
#endif

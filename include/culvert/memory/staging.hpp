#pragma once

#include <culvert/core/detail/call.hpp>

#include <atomic>
#include <cstddef>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// How large copies between pageable and device memory are made. They go through pinned chunks on
/// several threads, which last only as long as the copy. One copy per process is staged at a time,
/// with at most `2 * threads * chunk_bytes` of pinned memory; others meanwhile go the plain way.
struct StagingOptions {
  /// At most 64, the caller included, and no more than the cores that the caller may run on.
  /// 0 turns staging off.
  unsigned threads = 12;
  std::size_t chunk_bytes = std::size_t{1} << 20;  ///< From 4 KiB to 256 MiB.
  std::size_t min_bytes = std::size_t{16} << 20;   ///< Smaller copies are not staged.
};

namespace detail {

struct Staging {
  static constexpr char part[] = "Staging";
  std::mutex mutex;  ///< Guards `options`.
  StagingOptions options;
  std::atomic<std::size_t> min_bytes{StagingOptions{}.min_bytes};  ///< Read without the lock.
  std::atomic<bool> busy{false};
};

}  // namespace detail

/// The process's current setting.
StagingOptions staging_options();

/// Applies to the copies that begin from now on, on every thread.
Result<void> set_staging_options(StagingOptions options, Location where = Location::current());

/// @cond
std::string culvert_describe(const StagingOptions& options);
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/transfer/staging.ipp>
#endif

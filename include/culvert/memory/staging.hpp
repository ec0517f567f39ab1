#pragma once

#include <culvert/core/detail/call.hpp>

#include <atomic>
#include <cstddef>
#include <mutex>

namespace culvert {

/// How large copies between pageable and device memory are made. They go through pinned chunks on
/// several threads, which last only as long as the copy. One copy per process is staged at a time,
/// with at most `2 * threads * chunk_bytes` of pinned memory; others meanwhile go the plain way.
struct StagingOptions {
  /// At most 64, the caller included, and no more than the machine has. 0 turns staging off.
  unsigned threads = 12;
  std::size_t chunk_bytes = std::size_t{1} << 20;  ///< From 4 KiB to 256 MiB.
  std::size_t min_bytes = std::size_t{16} << 20;   ///< Smaller copies are not staged.
};

namespace detail {

struct Staging {
  static constexpr Part part = Part::staging;
  std::mutex mutex;  ///< Guards `options`.
  StagingOptions options;
  std::atomic<std::size_t> min_bytes{StagingOptions{}.min_bytes};  ///< For small copies to read.
  std::atomic<bool> busy{false};
};

}  // namespace detail

/// The process's current setting.
inline StagingOptions staging_options() {
  auto& staging = detail::process().parts.get<detail::Staging>();
  const std::scoped_lock lock{staging.mutex};
  return staging.options;
}

/// Applies to the copies that begin from now on, on every thread.
inline Result<void> set_staging_options(StagingOptions options,
                                        Location where = Location::current()) {
  constexpr unsigned most_threads = 64;
  constexpr std::size_t least = std::size_t{4} << 10;
  constexpr std::size_t most = std::size_t{256} << 20;
  const detail::Call call{"set_staging_options", where};
  if (options.threads > most_threads) {
    return call.invalid({options.threads, " threads exceed the limit of ", most_threads});
  }
  if (options.chunk_bytes < least || options.chunk_bytes > most) {
    return call.invalid(
        {"a chunk of ", options.chunk_bytes, " bytes is outside ", least, " to ", most});
  }
  auto& staging = detail::process().parts.get<detail::Staging>();
  const std::scoped_lock lock{staging.mutex};
  staging.options = options;
  staging.min_bytes = options.min_bytes;
  return {};
}

/// @cond
inline std::string culvert_describe(const StagingOptions& options) {
  return detail::text({"StagingOptions(", options.threads, " threads, chunks of ",
                       options.chunk_bytes, " bytes, from ", options.min_bytes, " bytes on)"});
}
/// @endcond

}  // namespace culvert

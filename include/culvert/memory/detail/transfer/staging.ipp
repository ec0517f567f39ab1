#pragma once

#include <culvert/memory/staging.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY StagingOptions staging_options() {
  auto& staging = detail::process_part<detail::Staging>();
  const std::scoped_lock lock{staging.mutex};
  return staging.options;
}

CULVERT_DETAIL_BODY Result<void> set_staging_options(StagingOptions options, Location where) {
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
  auto& staging = detail::process_part<detail::Staging>();
  const std::scoped_lock lock{staging.mutex};
  staging.options = options;
  staging.min_bytes = options.min_bytes;
  return {};
}

CULVERT_DETAIL_BODY std::string culvert_describe(const StagingOptions& options) {
  return detail::text({"StagingOptions(", options.threads, " threads, chunks of ",
                       options.chunk_bytes, " bytes, from ", options.min_bytes, " bytes on)"});
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE

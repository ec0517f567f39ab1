#pragma once

#include "support/lifetimes.hpp"

#include <culvert/memory/shared_pool.hpp>

#if !defined(_WIN32)
#include <unistd.h>
#endif

namespace testing {

/// A buffer of an exported pool, which a test may import into its own process.
struct SharedMemory {
  explicit SharedMemory(const std::vector<int>& values) {
    const auto pool = cu::PoolResource::create({.shareable = true});
    if (!pool && pool.error() == cudaErrorNotSupported) return;
    descriptor = must(cu::export_pool(*must(pool)));
    const auto stream = must(cu::Stream::create());
    buffer = must(Ints::from(stream, values, *pool));
    must(stream.synchronize());
  }
  ~SharedMemory() {
#if !defined(_WIN32)
    if (is_supported()) close(descriptor);
#endif
  }
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  [[nodiscard]] bool is_supported() const { return descriptor >= 0; }

  int descriptor = -1;
  Ints buffer;
};

}  // namespace testing

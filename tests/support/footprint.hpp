#pragma once

// How much memory a test's work takes.

#include "support/testing.hpp"

#include <culvert/memory/default_resource.hpp>

#include <algorithm>

namespace testing {

/// In MiB, what a built-in pool has taken from the system since this was made. A pool keeps what is
/// freed, so that is its peak. Other processes do not change it.
class PoolGrowth {
 public:
  explicit PoolGrowth(cu::MemoryKind kind = cu::MemoryKind::device)
      : pool_(must(cu::builtin_pool(kind))) {
    must(cu::Device{0}.synchronize());
    must(cu::collect());
    pool_->trim();
    before_ = must(pool_->usage()).reserved;
  }

  [[nodiscard]] std::size_t mebibytes() const {
    return (std::max(must(pool_->usage()).reserved, before_) - before_) >> 20;
  }

 private:
  std::shared_ptr<cu::PoolResource> pool_;
  std::size_t before_ = 0;
};

/// In MiB, all that is taken on the device, streams included. For `[whole_gpu]` cases.
inline std::size_t device_mebibytes() {
  const auto memory = must(cu::Device{0}.memory());
  return (memory.total - memory.free) >> 20;
}

}  // namespace testing

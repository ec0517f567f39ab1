#pragma once

#include "support/testing.hpp"

#include <culvert/memory/default_resource.hpp>

#include <functional>
#include <memory>

namespace testing {

/// Passes on to the pool, after running a hook with the stream that it is given.
class HookedResource final : public cu::MemoryResource {
 public:
  [[nodiscard]] cu::MemoryKind kind() const noexcept override { return cu::MemoryKind::device; }
  [[nodiscard]] cu::ReleaseMode release_mode() const noexcept override {
    return cu::ReleaseMode::stream_ordered;
  }
  cu::Result<void*> allocate(std::size_t bytes, cudaStream_t stream) override {
    return upstream_->allocate(bytes, stream);
  }
  void deallocate(void* memory, std::size_t bytes, cudaStream_t stream) noexcept override {
    before_free(stream);
    upstream_->deallocate(memory, bytes, stream);
  }

  std::function<void(cudaStream_t)> before_free;

 private:
  std::shared_ptr<cu::MemoryResource> upstream_ = must(cu::default_resource());
};

}  // namespace testing

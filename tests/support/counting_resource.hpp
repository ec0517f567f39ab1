#pragma once

#include "support/testing.hpp"

#include <culvert/memory/default_resource.hpp>

#include <atomic>
#include <memory>

namespace testing {

/// Passes on to the default resource of a kind, and counts what is out.
class CountingResource final : public cu::MemoryResource {
 public:
  explicit CountingResource(std::shared_ptr<cu::MemoryResource> upstream)
      : upstream_(std::move(upstream)) {}

  [[nodiscard]] cu::MemoryKind kind() const noexcept override { return upstream_->kind(); }
  [[nodiscard]] cu::ReleaseMode release_mode() const noexcept override {
    return upstream_->release_mode();
  }
  cu::Result<void*> allocate(std::size_t bytes, cudaStream_t stream) override {
    CULVERT_ASSIGN(void* const memory, upstream_->allocate(bytes, stream));
    ++live;
    live_bytes += bytes;
    return memory;
  }
  void deallocate(void* memory, std::size_t bytes, cudaStream_t stream) noexcept override {
    upstream_->deallocate(memory, bytes, stream);
    live_bytes -= bytes;
    --live;
  }

  std::atomic<int> live{0};
  std::atomic<std::size_t> live_bytes{0};

 private:
  std::shared_ptr<cu::MemoryResource> upstream_;
};

inline std::shared_ptr<CountingResource> counting(cu::MemoryKind kind = cu::MemoryKind::device) {
  return std::make_shared<CountingResource>(must(cu::default_resource(kind)));
}

}  // namespace testing

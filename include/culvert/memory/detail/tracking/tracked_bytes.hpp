#pragma once

#include <culvert/memory/default_resource.hpp>

#include <memory>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Shows trackers some device memory that comes from no resource, for as long as it lives.
class TrackedBytes {
 public:
  TrackedBytes() = default;
  /// `by` is the device's default resource, which running trackers have wrapped.
  TrackedBytes(std::shared_ptr<MemoryResource> by, std::size_t bytes) noexcept : bytes_(bytes) {
    if (state_of(*by).account != nullptr && account(*by, bytes, Flow::out)) by_ = std::move(by);
  }
  TrackedBytes(TrackedBytes&&) noexcept = default;
  TrackedBytes& operator=(TrackedBytes&& other) noexcept {
    by_.swap(other.by_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~TrackedBytes() {
    if (by_) account(*by_, bytes_, Flow::in);
  }

 private:
  std::shared_ptr<MemoryResource> by_;
  std::size_t bytes_ = 0;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

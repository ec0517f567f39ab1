#pragma once

/// @file
/// `std::pmr` containers in Culvert's memory, and host buffers in `std::pmr`'s. Needs exceptions.

#include <culvert/interop/detail/raw_memory.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <memory_resource>
#include <new>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// A `std::pmr::memory_resource` over host, pinned or managed memory; made by `to_pmr`.
///
/// It is thread-safe, safe in a capture, takes any alignment, and never waits for the GPU to free.
/// A failure throws a `std::bad_alloc` with the full message. Culvert does not track this memory:
/// keep a container alive, and do not resize it, while a copy or a kernel uses it.
class PmrResource final : public std::pmr::memory_resource {
 public:
  /// Where the memory comes from.
  [[nodiscard]] const std::shared_ptr<MemoryResource>& upstream() const noexcept {
    return memory_.resource;
  }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const PmrResource& resource) {
    return "PmrResource(" + to_string(*resource.upstream()) + ")";
  }

  PmrResource(detail::RawMemory memory, Location where) noexcept
      : memory_(std::move(memory)), where_(where) {}

  // The standard pools ask for more alignment than a MemoryResource gives. Such memory lies inside
  // a larger allocation, whose address is stored just before it.
  static std::size_t padding(std::size_t alignment) noexcept {
    return alignment > MemoryResource::alignment ? alignment : 0;
  }
  static std::size_t padded(std::size_t bytes, std::size_t alignment) noexcept {
    if (bytes > SIZE_MAX - padding(alignment)) return SIZE_MAX;
    return (bytes != 0 ? bytes : 1) + padding(alignment);
  }

  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    void* const start = detail::or_bad_alloc(
        memory_.allocate(padded(bytes, alignment), {"PmrResource::allocate", where_}));
    if (padding(alignment) == 0) return start;
    std::byte* const aligned =
        static_cast<std::byte*>(start) + (alignment - detail::address_of(start) % alignment);
    std::memcpy(aligned - sizeof start, static_cast<const void*>(&start), sizeof start);
    return aligned;
  }

  void do_deallocate(void* memory, std::size_t bytes, std::size_t alignment) override {
    void* start = memory;
    if (padding(alignment) != 0) {
      std::memcpy(static_cast<void*>(&start), static_cast<std::byte*>(memory) - sizeof start,
                  sizeof start);
    }
    memory_.deallocate(start, padded(bytes, alignment));
  }

  [[nodiscard]] bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    return this == &other;
  }

  detail::RawMemory memory_;
  Location where_;
};

/// `resource` for `std::pmr` containers, which must not outlive the result. Not for device memory.
inline Result<PmrResource> to_pmr(std::shared_ptr<MemoryResource> resource,
                                  Location where = Location::current()) {
  const detail::Call call{"to_pmr", where};
  if (resource && resource->kind() == MemoryKind::device) {
    return call.invalid({"the host cannot reach device memory: use host, pinned or managed"});
  }
  CULVERT_DETAIL_ASSIGN(auto memory, detail::RawMemory::of(std::move(resource), call));
  return detail::Internals::make<PmrResource>(std::move(memory), where);
}

/// The same for the current device's default resource of `kind`. Host memory needs no GPU.
inline Result<PmrResource> to_pmr(MemoryKind kind, Location where = Location::current()) {
  CULVERT_DETAIL_ASSIGN(auto resource, default_resource(kind, {}, where));
  return to_pmr(std::move(resource), where);
}

namespace detail {

class FromPmr final : public MemoryResource {
 public:
  explicit FromPmr(std::shared_ptr<std::pmr::memory_resource> upstream) noexcept
      : upstream_(std::move(upstream)) {}

  [[nodiscard]] MemoryKind kind() const noexcept override { return MemoryKind::host; }
  [[nodiscard]] ReleaseMode release_mode() const noexcept override {
    return ReleaseMode::when_idle;
  }
  Result<void*> allocate(std::size_t bytes, cudaStream_t /*stream*/) override {
    try {
      return upstream_->allocate(bytes, alignment);
    } catch (const std::bad_alloc&) {
      return Error{cudaErrorMemoryAllocation, "std::pmr::memory_resource::allocate"};
    }
  }
  void deallocate(void* memory, std::size_t bytes, cudaStream_t /*stream*/) noexcept override {
    upstream_->deallocate(memory, bytes, alignment);
  }

 private:
  std::shared_ptr<std::pmr::memory_resource> upstream_;
};

}  // namespace detail

/// A resource for `HostBuffer`s that draws on `resource`. `resource` is shared because a release
/// may come after the buffer is gone. It must be thread-safe if several threads call Culvert.
inline Result<std::shared_ptr<MemoryResource>> from_pmr(
    std::shared_ptr<std::pmr::memory_resource> resource, Location where = Location::current()) {
  if (!resource) return detail::Call{"from_pmr", where}.invalid({"the resource is null"});
  detail::pin_this_library();
  return std::make_shared<detail::FromPmr>(std::move(resource));
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

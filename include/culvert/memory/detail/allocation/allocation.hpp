#pragma once

// The block under a buffer, and when its memory goes back.

#include <culvert/lifetime/detail/address_index.hpp>
#include <culvert/lifetime/detail/residence.hpp>
#include <culvert/lifetime/detail/view_key.hpp>
#include <culvert/memory/default_resource.hpp>

#include <cstdint>
#include <memory>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

constexpr Residence residence_of(MemoryKind kind) noexcept {
  constexpr Residence of[] = {Residence::pageable, Residence::pinned, Residence::managed,
                              Residence::device};
  return of[static_cast<int>(kind)];
}

class Allocation : public Tracked {
 public:
  Allocation(Context* owner, MemoryKind kind, ReleaseMode release,
             std::shared_ptr<MemoryResource> from);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  Readiness poll() noexcept;

  [[nodiscard]] ReleaseMode mode() const noexcept { return mode_; }
  [[nodiscard]] Use whole() noexcept { return {data, bytes, Access::write, this}; }

  void* data = nullptr;
  std::size_t bytes = 0;
  std::size_t guard = 0;  ///< Further bytes on each side, which the bounds check watches.
  std::shared_ptr<MemoryResource> resource;  ///< Null if the memory was adopted.
  /// It was made on a borrowed stream in a capture, which could not be asked who it is.
  bool is_on_unknown_stream = false;
  bool is_internal = false;  ///< Its present owner gives no user its address.
  AddressEntry entry;        ///< From its first owner until the memory goes back.

  /// Whether it has no stream, and so must outlast raw work on any, as with `cudaFreeHost`.
  [[nodiscard]] bool is_for_any_stream() const noexcept;

 protected:
  ~Allocation();

  /// Has its pool count it as held back, or no longer.
  void set_held_back(bool held) noexcept;
  [[nodiscard]] bool is_held_back() const noexcept { return is_held_back_; }

  Ref<Pool> pool_;  ///< Takes the memory back if shelving has cleared `resource`.

 private:
  void give_back(CUstream stream) noexcept;

  ReleaseMode mode_;
  bool is_held_back_ = false;
  CUstream release_stream_ = nullptr;
};

/// A buffer's reference to its block. Spans go stale with the last `Ownership`, even if work or a
/// graph still holds the block.
class Ownership {
 public:
  Ownership() = default;
  /// The block's first owner.
  explicit Ownership(Ref<Allocation> block);
  Ownership(const Ownership& other) noexcept : block_(other.block_) {
    if (block_) share_views(*block_);
  }
  Ownership(Ownership&&) noexcept = default;
  Ownership& operator=(Ownership&&) = delete;
  ~Ownership() {
    if (block_) end();
  }

  void swap(Ownership& other) noexcept { std::swap(block_, other.block_); }

  [[nodiscard]] Allocation* get() const noexcept { return block_.get(); }
  Allocation* operator->() const noexcept { return get(); }
  Allocation& operator*() const noexcept { return *block_; }
  explicit operator bool() const noexcept { return get() != nullptr; }

 private:
  void end() noexcept;

  Ref<Allocation> block_;
};

template <class T, class Deleter>
class AdoptedAllocation final : public Allocation {
 public:
  AdoptedAllocation(Context* owner, MemoryKind kind, ReleaseMode release, Deleter deleter)
      : Allocation(owner, kind, release, nullptr), deleter_(std::move(deleter)) {}
  ~AdoptedAllocation() {
    entry.remove();
    if (data != nullptr) static_cast<void>(deleter_(static_cast<T*>(data)));
  }

 private:
  Deleter deleter_;
};

/// Checks that foreign memory is of `kind`, and gives the context that its deleter will run in.
Result<Context*> check_adoption(const void* data, std::size_t bytes, MemoryKind kind,
                                ReleaseMode mode, const Call& call);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/allocation/allocation.ipp>
#endif

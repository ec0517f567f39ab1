#pragma once

#include <culvert/core/result.hpp>
#include <culvert/lifetime/detail/reclaim.hpp>
#include <culvert/lifetime/release_mode.hpp>

#include <cstddef>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Where memory lives.
enum class MemoryKind : unsigned char {
  host,     ///< Pageable. Kernels cannot reach it.
  pinned,   ///< On the host. Kernels reach it, and copies of it are asynchronous.
  managed,  ///< Migrates between the host and the GPUs.
  device,   ///< On one GPU. The host cannot reach it.
};

class MemoryResource;

namespace detail {

struct Pool;

enum class Flow : bool { in, out };

/// Counts bytes that go `out` to a user, or come `in`, by way of a shelf instead of the resource.
/// False if they may not go out.
using Accountant = bool (*)(MemoryResource&, std::size_t bytes, Flow) noexcept;

/// What Culvert keeps in each resource.
struct ResourceState {
  ResourceState() = default;
  ResourceState(const ResourceState&) = delete;
  ResourceState& operator=(const ResourceState&) = delete;
  ~ResourceState();

  /// The stream to give the resource where no user's stream is at hand. A user's resource may make
  /// that stream wait, so each such resource has its own.
  CUresult stream_in(Context& context, CUstream& stream) noexcept;

  /// For a wrapper that only counts what passes to `upstream`: shares its pool and `is_builtin`.
  void stand_before(const ResourceState& upstream, Accountant count) noexcept {
    pool = upstream.pool;
    is_builtin = upstream.is_builtin;
    account = count;
  }

  Pool* pool = nullptr;  ///< Where all of its memory comes from, if that is known.
  Accountant account = nullptr;
  bool is_builtin = false;  ///< It never makes a stream wait.

 private:
  struct OwnStream {
    Ref<OwnedLane> lane;
    OwnStream* next;
  };
  std::atomic<OwnStream*> streams_{nullptr};  ///< One for each context.
};

ResourceState& state_of(MemoryResource& resource) noexcept;

bool account(MemoryResource& resource, std::size_t bytes, Flow flow) noexcept;

}  // namespace detail

/// A source of memory for buffers. Implement it to bring your own; it must be thread-safe.
///
/// A buffer keeps its resource alive. Culvert calls it outside host callbacks and its own locks,
/// with the stream's context current, in relaxed capture mode, and never with a capturing stream.
/// The stream is valid only during the call, and is null for `MemoryKind::host`.
class MemoryResource {
 public:
  /// Every allocation starts at a multiple of this.
  static constexpr std::size_t alignment = 256;

  MemoryResource() = default;
  MemoryResource(const MemoryResource&) = delete;
  MemoryResource& operator=(const MemoryResource&) = delete;
  virtual ~MemoryResource() = default;

  /// Never changes.
  [[nodiscard]] virtual MemoryKind kind() const noexcept = 0;
  /// Never changes.
  [[nodiscard]] virtual ReleaseMode release_mode() const noexcept = 0;

  /// `bytes` is never zero. Give `cudaErrorMemoryAllocation` when there is too little: Culvert then
  /// reclaims what it can, calls `trim`, and asks again.
  virtual Result<void*> allocate(std::size_t bytes, cudaStream_t stream) = 0;
  /// `bytes` is what was asked for. `stream` need not be the one that `allocate` was given.
  virtual void deallocate(void* memory, std::size_t bytes, cudaStream_t stream) noexcept = 0;
  /// Gives back the memory that it keeps for reuse. Must not wait for the GPU.
  virtual void trim() noexcept {}
  /// No larger request can ever succeed, so Culvert reclaims nothing for one.
  [[nodiscard]] virtual std::size_t max_bytes() const noexcept { return ~std::size_t{0}; }

 private:
  friend detail::ResourceState& detail::state_of(MemoryResource& resource) noexcept;
  detail::ResourceState state_;
};

/// @cond
std::string culvert_describe(MemoryKind kind);

std::string culvert_describe(const MemoryResource& resource);
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/resource/memory_resource.ipp>
#endif

#pragma once

// Memory for another library's allocator interface, where a bare pointer stands for the owner.

#include <culvert/memory/detail/allocation/allocate.hpp>

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// What Thrust, `cuda::mr` and `std::pmr` expect when memory runs out, with Culvert's message.
class CULVERT_DETAIL_SHARED BadAllocation final : public std::bad_alloc {
 public:
  explicit BadAllocation(const Error& cause) : error(cause), message_(cause.message()) {}
  [[nodiscard]] const char* what() const noexcept override { return message_.c_str(); }

  Error error;

 private:
  std::string message_;
};

inline void* or_bad_alloc(const Result<void*>& memory) {
  if (!memory) throw BadAllocation{memory.error()};
  return *memory;
}

/// Calls a `MemoryResource` under the same rules as a buffer does, so that it is safe in a capture,
/// reclaims before it runs out, and never waits to free. Zero bytes give a null pointer.
struct RawMemory {
  /// For the current device.
  static Result<RawMemory> of(std::shared_ptr<MemoryResource> resource, const Call& call) {
    if (!resource) return call.invalid({"the resource is null"});
    pin_this_library();
    if (resource->kind() == MemoryKind::host) return RawMemory{std::move(resource), nullptr};
    CULVERT_DETAIL_ASSIGN(Context* const context, current_context(call));
    return RawMemory{std::move(resource), context};
  }

  /// Ready for the host and for every stream.
  Result<void*> allocate(std::size_t bytes, const Call& call) const {
    CULVERT_DETAIL_TRY(byte_size(bytes, 1, call));
    return detach(allocate_now(resource->kind(), bytes, resource, context, call, HeldBy::library));
  }

  /// Ready in the order of `target`.
  Result<void*> allocate(const CallTarget& target, std::size_t bytes, const Call& call) const {
    CULVERT_DETAIL_TRY(byte_size(bytes, 1, call));
    StreamAccess access{Internals::sink(target), call};
    CULVERT_DETAIL_TRY(access.open());
    if (access.context == nullptr) return call.fail(cudaErrorStreamCaptureInvalidated);
    if (!is_ordered_by(access)) return allocate(bytes, call);
    return detach(detail::allocate(MemoryKind::device, bytes, resource, access.context, &access,
                                   call, HeldBy::library));
  }

  /// No work may still use `memory`.
  void deallocate(void* memory, std::size_t bytes) const noexcept {
    if (memory != nullptr) attach(memory, bytes).reset();
  }

  /// Frees it after the work on `target` or, in a capture, after the graph.
  void deallocate(const CallTarget& target, void* memory, std::size_t bytes) const noexcept {
    if (memory == nullptr) return;
    Ref<Allocation> block;
    const Result<void> freed =
        enqueue_on(target, "freeing memory", [&](Operation& operation) -> Result<void> {
          if (!is_ordered_by(operation)) {
            block = attach(memory, bytes);
            return operation.admit(block.get());
          }
          const RelaxedScope relaxed;
          guard_thread_exit(operation.stream);
          resource->deallocate(memory, bytes, operation.stream);
          return {};
        });
    if (freed) return;
    if (freed.error().is_sticky() || freed.error() == cudaErrorStreamCaptureInvalidated) {
      if (!block) deallocate(memory, bytes);  // That work will never run.
      return;
    }
    // Nothing tells when the work ends, so the memory must not be reused.
    if (block) block->data = nullptr;
    if (!process().exiting) report_error(freed.error());
  }

  std::shared_ptr<MemoryResource> resource;
  Context* context = nullptr;  ///< Null for host memory.

 private:
  [[nodiscard]] bool is_ordered_by(const StreamAccess& access) const noexcept {
    return !access.is_capturing() && resource->kind() == MemoryKind::device &&
           resource->release_mode() == ReleaseMode::stream_ordered;
  }

  template <class Made>
  static Result<void*> detach(const Result<Ref<Made>>& block) {
    if (!block) return block.error();
    return std::exchange((*block)->data, nullptr);
  }

  [[nodiscard]] Ref<Allocation> attach(void* memory, std::size_t bytes) const {
    auto block = make_block<ResourceAllocation>(context, resource->kind(), resource->release_mode(),
                                                resource);
    block->data = memory;
    block->bytes = bytes;
    return block;
  }
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// How buffers get their memory.

#include <culvert/memory/detail/allocation/shelf.hpp>
#include <culvert/memory/span.hpp>
#include <culvert/stream/target.hpp>

#include <memory>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

Result<std::size_t> byte_size(Count count, std::size_t element_size, const Call& call);

/// Another library holds a bare pointer, and so gets nothing from a shelf, and no guards.
enum class HeldBy : bool { block, library };

/// Allocates in the order of `stream` or, if that is null, for use anywhere at once. It bypasses
/// the shelves. `context` is current, and is null for host memory.
Result<Ref<ResourceAllocation>> allocate(MemoryKind kind, std::size_t bytes,
                                         std::shared_ptr<MemoryResource> resource, Context* context,
                                         const StreamAccess* stream, const Call& call,
                                         HeldBy held_by = HeldBy::block);

/// Memory that is ready for the host and for every stream on return. Safe in a capture.
Result<Ref<Allocation>> allocate_now(MemoryKind kind, std::size_t bytes,
                                     std::shared_ptr<MemoryResource> resource, Context* context,
                                     const Call& call, HeldBy held_by = HeldBy::block);

/// Tells the checks, and any recorder of `target`, of memory that was just made for it.
void announce(const CallTarget& target, const Use& whole, const Call& call);

/// Gives a new block its first contents.
using Initializer = FunctionRef<Result<void>(Allocation&)>;

/// Allocates for `target`, then runs `initialize`, which enqueues on `target`. A stream gets device
/// memory in its own order, and a capture a real allocation, made now. A failure fails the target's
/// capture or round.
Result<Ref<Allocation>> allocate_for(const CallTarget& target, MemoryKind kind, Count count,
                                     std::size_t element_size,
                                     std::shared_ptr<MemoryResource> resource, const Call& call,
                                     Initializer initialize);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/allocation/allocate.ipp>
#endif

#pragma once

#include <culvert/lifetime/use.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// What the driver knows about an address.
struct PointerFacts {
  Residence residence = Residence::pageable;
  CUmemoryPool pool = nullptr;
  int device = 0;
};

Result<PointerFacts> inspect(const void* pointer, const Call& call);

/// Tells apart the allocations that have had an address. Zero for pageable memory.
std::uint64_t allocation_at(const void* pointer) noexcept;

/// Never `unknown`: asks the driver if the owner does not tell.
Result<Residence> residence_of(const Use& use, const Call& call);

/// Whether kernels in `context` can use `pointer`.
Result<bool> can_reach(const void* pointer, const Context& context, const Call& call);

/// A transfer, which is a copy or a fill, needs access only to pool memory.
enum class Accessor : bool { kernel, transfer };

/// Refuses buffers that work in `context` cannot read or write at their address.
Result<void> check_reach(std::span<const Use> uses, Accessor accessor, const Context& context,
                         const Call& call);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/residence.ipp>
#endif

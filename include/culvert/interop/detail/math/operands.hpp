#pragma once

// Checks of the memory that is given to another library, which would take any pointer.

#include <culvert/memory/buffer.hpp>
#include <culvert/stream/target.hpp>
#include <culvert/work/region.hpp>

#include <cstddef>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Refuses memory that is gone, or that a kernel cannot use. `what` is "the input" or the like.
inline Result<void> check_operand(const Use& use, const char* what, std::size_t alignment,
                                  const Call& call) {
  if (is_owner_error(use.owner)) return explain_owner_error(use.owner, call);
  if (use.bytes == 0) return {};
  if (use.data == nullptr) return call.invalid({what, " is null but not empty"});
  CULVERT_DETAIL_TRY(load_driver(call));
  CULVERT_DETAIL_ASSIGN(const Residence residence, residence_of(use, call));
  if (residence == Residence::pageable)
    return call.invalid({what, " is pageable host memory, which a kernel cannot reach"});
  if (address_of(use.data) % alignment == 0) return {};
  return call.invalid({what, " at ", use.data, " is not aligned to ", alignment, " bytes"});
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

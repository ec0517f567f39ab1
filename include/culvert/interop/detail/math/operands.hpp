#pragma once

// Checks of the memory that is given to another library, which would take any pointer.

#include <culvert/memory/buffer.hpp>
#include <culvert/stream/target.hpp>
#include <culvert/work/region.hpp>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>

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

/// The product of `factors`, or 0 if one is not positive or the product is more than any GPU holds.
constexpr std::int64_t checked_product(std::initializer_list<std::int64_t> factors) noexcept {
  constexpr std::int64_t most = std::int64_t{1} << 48;
  std::int64_t product = 1;
  for (const std::int64_t factor : factors) {
    if (factor <= 0 || factor > most / product) return 0;
    product *= factor;
  }
  return product;
}

/// Enqueues `run(stream, workspace)`, a library's call that touches `operands`, and has `bytes` of
/// scratch memory to itself. A plan therefore holds no memory, and may run on several streams at
/// once.
inline Result<void> run_plan(const Target& target, const char* name, const Context& home,
                             std::span<const Use> operands, std::size_t bytes,
                             const std::shared_ptr<MemoryResource>& scratch,
                             FunctionRef<Result<void>(CUstream, void*)> run) {
  Buffer<std::byte> workspace;
  if (bytes != 0) {
    CULVERT_DETAIL_ASSIGN(workspace, Buffer<std::byte>::uninitialized(target, bytes, scratch));
  }
  List<Use> all;
  all.reserve(operands.size() + 1);
  for (const Use& use : operands) all.push_back(use);
  if (bytes != 0) all.push_back(culvert::writes(workspace));
  const std::span<const Use> uses = all.view();
  return submit_to(target, name, [&](Operation& operation) -> Result<void> {
    if (&operation.context->base() != &home.base()) {
      return operation.call.fail(
          cudaErrorInvalidDevice,
          {"the plan is for device ", home.device,
           ", but the stream is in another context, on device ", operation.context->device});
    }
    CULVERT_DETAIL_TRY(check_reach(uses, Accessor::kernel, *operation.context, operation.call));
    const auto body = [&](CUstream stream) { return run(stream, workspace.data()); };
    return operation.submit(RawWork{body}, {uses});
  });
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

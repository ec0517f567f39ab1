#pragma once

#include <culvert/lifetime/detail/barrier.hpp>
#include <culvert/memory/pin.hpp>
#include <culvert/work/open_round.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Result<Ref<Registration>> Registration::create(const void* memory,
                                                                   std::size_t size,
                                                                   std::shared_ptr<void> keeper,
                                                                   Access access,
                                                                   const Call& call) {
  CULVERT_DETAIL_ASSIGN(Context* const owner, current_context(call));
  if (memory == nullptr && size != 0) return call.invalid({"the range is null but not empty"});
  split_all_rounds();  // What they have noted takes the memory for pageable.
  sweep_if_crowded();
  auto block = make_block<Registration>(owner, std::move(keeper));
  if (size == 0) return block;
  CULVERT_DETAIL_ASSIGN(const PointerFacts facts, inspect(memory, call));
  if (facts.residence == Residence::device || facts.residence == Residence::managed) {
    return call.invalid({"the memory at ", memory, " is not pageable host memory"});
  }
  CULVERT_DETAIL_ASSIGN(const int devices, Device::count(call.where));
  for (int device = 0; device < devices; ++device) {
    CULVERT_DETAIL_ASSIGN(
        const int same_address,
        Device{device}.attribute(cudaDevAttrCanUseHostPointerForRegisteredMem, call.where));
    if (same_address == 0) block->has_device_alias = true;
  }
  void* const start = const_cast<void*>(memory);
  unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
  const auto add = [&] {
    return run_in(*owner, [&] { return driver().MemHostRegister(start, size, flags); });
  };
  constexpr CUresult already = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  CUresult status = facts.residence == Residence::pinned ? already : with_reclaim(add);
  // Second, since it makes whole pages read-only for the GPU, and those may hold other data too.
  const bool may_be_protected = status != CUDA_SUCCESS && status != already && !is_lost(status);
  if (may_be_protected && access == Access::read) {
    CULVERT_DETAIL_ASSIGN(
        const int supported,
        Device{owner->device}.attribute(cudaDevAttrHostRegisterReadOnlySupported, call.where));
    flags |= CU_MEMHOSTREGISTER_READ_ONLY;
    if (supported == 0) {
      return call.fail(
          cudaErrorNotSupported,
          {"the ", size, " bytes at ", memory,
           " could not be pinned for writing, and this system cannot pin read-only memory"});
    }
    status = with_reclaim(add);
  }
  if (status == already) {
    return call.fail(to_runtime(status),
                     {"some of the ", size, " bytes at ", memory, " are pinned already"});
  }
  if (status != CUDA_SUCCESS) {
    return call.fail(to_runtime(status),
                     {cudaGetErrorString(to_runtime(status)), "; the ", size, " bytes at ", memory,
                      " could not be pinned",
                      may_be_protected && access == Access::write
                          ? ". If they are read-only, give them as const elements"
                          : ""});
  }
  block->data = start;
  block->bytes = size;
  return block;
}

CULVERT_DETAIL_BODY Registration::~Registration() {
  entry.remove();
  report_release(unregister(), "unpinning memory");
}

CULVERT_DETAIL_BODY Result<void> Registration::finish(const Call& call) {
  if (is_shared()) sweep(Sweep::full);
  // A destroyed graph holds the memory until its launches are done. Other threads may never stop
  // parking releases, so a barrier ends the wait.
  const Deadline patience{std::chrono::seconds{10}};
  for (bool is_last = false; is_shared();) {
    await_user_objects();
    sweep(Sweep::full);
    if (!is_shared() || is_last || parked_totals().waiting == 0) break;
    is_last = !patience.pause();
    if (is_last) CULVERT_DETAIL_TRY(call(barrier(*context)));
  }
  if (is_shared()) {
    return call.fail(
        cudaErrorIllegalState,
        {"a graph, a capture, an Enqueue or another thread's round still uses the memory at ",
         static_cast<const void*>(data),
         ": keep the memory until that is destroyed and collect() has returned"});
  }
  const Setting collecting{releasing().collecting, true};
  for (const Deadline unending; !block_on_uses();) unending.pause();
  return call(run_in(*context, [this] { return unregister(); }));
}

CULVERT_DETAIL_BODY CUresult Registration::unregister() noexcept {
  void* const memory = std::exchange(data, nullptr);
  return memory != nullptr ? driver().MemHostUnregister(memory) : CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY PinnedScope::PinnedScope(Ref<Registration> block, const Call& call)
    : block_(std::move(block)), call_(call) {
  block_->is_scoped = true;
  for (OpenRound* round = innermost_round(); round != nullptr; round = round->outer) ++round->pins;
}

CULVERT_DETAIL_BODY Result<void> PinnedScope::finish() {
  close_views(*block_);
  split_all_rounds();  // A capture of their stream may have kept notes back.
  for (OpenRound* round = innermost_round(); round != nullptr; round = round->outer) --round->pins;
  for (RunningBody* body = innermost_body(); body != nullptr; body = body->around)
    body->let_go(*body, *block_);
  return std::exchange(block_, {})->finish(call_);
}

CULVERT_DETAIL_BODY PinnedScope::~PinnedScope() {
  if (!block_) return;
  if (const Result<void> outcome = finish(); !outcome) report_error(outcome.error());
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

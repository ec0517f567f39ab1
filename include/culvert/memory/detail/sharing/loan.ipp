#pragma once

#include <culvert/lifetime/detail/green_context.hpp>
#include <culvert/memory/detail/sharing/loan.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Holds memory whose users could not be tracked, until a caller blocks for the whole device.
struct UntrackedLoan final : Block {
  UntrackedLoan(Context& used_in, List<Ref<Block>> held)
      : Block(&used_in.base()), borrower(used_in), blocks(std::move(held)) {}
  ~UntrackedLoan() {
    CUresult status = driver().CtxSynchronize();
    // With driver 580, a wait for the primary context leaves out the graphs in a green one.
    if (status == CUDA_SUCCESS && borrower.parent != nullptr && borrower.is_alive())
      status = GreenContext::await(borrower);
    report_release(status, "ending a loan of memory");
  }
  static Readiness poll() noexcept { return Readiness::synchronizing; }

  Context& borrower;
  List<Ref<Block>> blocks;
};

/// The borrower may go on to other streams, and a deleter does not wait for those: PyTorch's
/// `record_stream` ignores memory that is not its own. A proxy that is lent keeps its blocks.
inline void note_unseen_users(Tracked& block) {
  if (block.residence == Residence::pageable) return;
  block.has_unseen_users = true;
  if (!block.is_proxy) return;
  auto& proxy = static_cast<Proxy&>(block);
  List<Ref<Block>> meant;
  proxy.resolve(proxy, meant);
  for (const Ref<Block>& each : meant) {
    if (each->context != nullptr) static_cast<Tracked&>(*each).has_unseen_users = true;
  }
}

CULVERT_DETAIL_BODY Result<Loan> Loan::begin(const CallTarget& lender, const CallTarget& borrower,
                                             const Use& use, const Call& call) {
  if (is_owner_error(use.owner)) return explain_owner_error(use.owner, call);
  const Sink& from = Internals::sink(lender);
  const Sink& to = Internals::sink(borrower);
  CULVERT_DETAIL_TRY(from.check_is_stream(call));
  CULVERT_DETAIL_TRY(to.check_is_stream(call));
  if (to.stream == CU_STREAM_PER_THREAD) {
    return call.invalid(
        {"the consumer's stream cannot be the per-thread one: any thread may end the tensor"});
  }
  Loan loan{Internals::make<StreamRef>(to)};
  if (use.owner != nullptr) loan.blocks_.push_back(Ref<Block>{use.owner});
  retain_blocks({{&use, 1}}, loan.blocks_);
  if (loan.blocks_.empty() && use.bytes != 0)
    return call.invalid(
        {"no buffer owns the memory at ", use.data, ", so it cannot be kept alive"});
  if (from.is_ordered())
    CULVERT_DETAIL_TRY(enqueue_on(
        lender, call.operation, [&](Operation& operation) { return operation.admit({&use, 1}); }));
  if (from.stream != to.stream)
    CULVERT_DETAIL_TRY(loan.stream_.wait(Internals::make<StreamRef>(from), call.where));
  CULVERT_DETAIL_TRY(enqueue_on(borrower, call.operation, [&](Operation& operation) {
    loan.context_ = operation.context;
    return operation.admit(use.owner);
  }));
  for (const Ref<Block>& block : loan.blocks_) note_unseen_users(static_cast<Tracked&>(*block));
  const Context* const home = loan.blocks_.empty() ? nullptr : loan.blocks_[0]->context;
  loan.device_ = (home != nullptr ? home : loan.context_)->device;
  return loan;
}

/// Whether nothing overwrites `blocks` before a barrier that covers `borrower`.
inline bool outlast_work_in(const Context& borrower, const List<Ref<Block>>& blocks) noexcept {
  for (const Ref<Block>& each : blocks) {
    const auto& block = static_cast<const Tracked&>(*each);
    if (block.context == nullptr || &block.context->base() != &borrower) return false;
  }
  return true;
}

CULVERT_DETAIL_BODY void Loan::end() noexcept {
  if (outlast_work_in(*context_, blocks_)) return blocks_.clear();
  // In a callback the context cannot be asked, and entering it fails.
  if (process().exiting || (!in_callback() && is_lost(context_->status()))) return blocks_.clear();
  bool is_tracked = false;
  const auto track = [&](Operation& operation) -> Result<void> {
    for (const Ref<Block>& block : blocks_)
      CULVERT_DETAIL_TRY(operation.admit(static_cast<Tracked*>(block.get())));
    is_tracked =
        !operation.capture;  // The graph keeps it, but not for the work before the capture.
    return {};
  };
  // Releases run in relaxed mode, inside calls that were not given the stream and must not touch
  // it.
  if (ContextScope scope; !this_thread().relaxed && scope.enter(context_->handle) == CUDA_SUCCESS)
    static_cast<void>(enqueue_on(stream_, "ending a loan of memory", track));
  if (!is_tracked) make_block<UntrackedLoan>(*context_, std::move(blocks_));
  blocks_.clear();
}

CULVERT_DETAIL_BODY Result<Ref<Fence>> await_producer(const CallTarget& target, const Call& call) {
  Ref<Fence> fence;
  CULVERT_DETAIL_TRY(enqueue_on(target, call.operation, [&](const Operation& operation) {
    // In a capture the producer's work is part of the graph, whose edges order it.
    if (operation.capture) return Result<void>{};
    return call(Fence::record(*operation.context, operation.stream, fence));
  }));
  return fence;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

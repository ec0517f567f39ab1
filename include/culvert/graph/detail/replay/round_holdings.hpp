#pragma once

// What a round uses, held until it has been enqueued.

#include <culvert/stream/target.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class RoundHoldings : public Holdings {
 public:
  /// `code` keeps a kernel's function loaded.
  CULVERT_DETAIL_HOT void hold_module(Tracked* code) {
    if (code == nullptr || (!modules_.empty() && modules_.back() == code)) return;
    modules_.push_back(code);
    hold(*code);
  }

  /// A buffer that the body made is freed after the round, as on a stream.
  void hold_new(Tracked& block, CUstream stream) {
    hold(block);
    block.noted_for.store(stream, std::memory_order_relaxed);
    new_buffers_.push_back(&block);
  }

  /// Those of the notes that are not enqueued yet.
  [[nodiscard]] List<Ref<Tracked>> modules() const {
    List<Ref<Tracked>> all;
    all.reserve(modules_.size());
    for (Tracked* module : modules_) all.push_back(Ref<Tracked>{module});
    return all;
  }

  void forget_modules() noexcept { modules_.clear(); }

  /// Admits what no earlier part of the round has admitted or, with `again`, all. From the last
  /// such operation on, use tracking keeps the blocks alive, as for any other work.
  Result<void> admit(Operation& operation, bool again) {
    if (again) admitted_ = 0;
    while (has_unadmitted()) CULVERT_DETAIL_TRY(operation.admit_held(entries()[admitted_++]));
    return {};
  }

  /// Call it once the notes are enqueued. The buffers that the body made get their first contents
  /// from those, so their first use on another stream must wait for them.
  Result<void> end_part(const Operation& operation) {
    modules_.clear();
    Ref<Fence> after;
    for (Tracked* block : new_buffers_) {
      if (operation.capture || !block->is_shared()) continue;
      if (!after)
        CULVERT_DETAIL_TRY(
            operation.call(Fence::record(*operation.context, operation.stream, after)));
      block->ready_fence = after;
    }
    forget_new_buffers();
    return {};
  }

  [[nodiscard]] bool has_unadmitted() const noexcept { return admitted_ != entries().size(); }

  /// Lets go of `block`, and of those that nothing else refers to.
  void let_go(const Block& block) {
    forget_notes();
    for (Entry& entry : take_entries()) {
      const Ref<Block> held = std::move(entry.block);
      if (held.get() != &block && held->is_shared()) hold(*held, entry.claim);
    }
  }

  void end_round() noexcept {
    forget_notes();
    clear();
  }

 private:
  void forget_notes() noexcept {
    modules_.clear();
    forget_new_buffers();
    admitted_ = 0;
  }

  void forget_new_buffers() noexcept {
    for (Tracked* block : new_buffers_) block->noted_for.store(nullptr, std::memory_order_release);
    new_buffers_.clear();
  }

  std::size_t admitted_ = 0;
  List<Tracked*> modules_;
  List<Tracked*> new_buffers_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

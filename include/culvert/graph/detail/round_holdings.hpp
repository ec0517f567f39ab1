#pragma once

// What a round uses, held until it has been enqueued.

#include <culvert/stream/detail/operation.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

class RoundHoldings {
 public:
  /// A body uses few buffers many times, so `held_` spots most repeats. A miss only holds twice.
  CULVERT_DETAIL_HOT void hold(Tracked* owner) {
    if (owner != nullptr && held_[slot_of(owner)] != owner) hold_anew(*owner);
  }

  CULVERT_DETAIL_HOT void hold(const Footprint& footprint) {
    for (const Use& use : footprint.uses) hold(use.owner);
    if (footprint.has_addresses()) hold_found(footprint);
  }

  /// `module` keeps a kernel's function loaded.
  CULVERT_DETAIL_HOT void hold_module(Tracked* module) {
    if (module == nullptr) return;
    if (modules_.empty() || modules_.back() != module) modules_.push_back(module);
    hold(module);
  }

  /// A buffer that the body made is freed after the round, as on a stream.
  void hold_newborn(Tracked& block) {
    hold(&block);
    newborn_.push_back(&block);
  }

  /// Those of the notes that are not enqueued yet.
  [[nodiscard]] List<Ref<Tracked>> modules() const {
    List<Ref<Tracked>> all;
    all.reserve(modules_.size());
    for (Tracked* module : modules_) all.push_back(Ref<Tracked>{module});
    return all;
  }

  /// Admits what no earlier part of the round has admitted or, with `again`, all. From the last
  /// such operation on, use tracking keeps the blocks alive, as for any other work.
  Result<void> admit(Operation& operation, bool again) {
    if (again) owners_admitted_ = found_admitted_ = 0;
    while (owners_admitted_ < owners_.size())
      CULVERT_DETAIL_TRY(operation.admit(owners_[owners_admitted_++].get()));
    while (found_admitted_ < found_.size()) operation.keep(*found_[found_admitted_++]);
    return {};
  }

  /// Call it once the notes are enqueued. The buffers that the body made get their first contents
  /// from those, so their first use on another stream must wait for them.
  Result<void> end_part(const Operation& operation) {
    modules_.clear();
    Ref<Fence> after;
    for (Tracked* block : newborn_) {
      if (operation.capture || !block->is_shared()) continue;
      if (!after)
        CULVERT_DETAIL_TRY(
            operation.call(Fence::record(*operation.context, operation.stream, after)));
      block->birth = after;
    }
    newborn_.clear();
    return {};
  }

  [[nodiscard]] bool has_unadmitted() const noexcept {
    return owners_admitted_ != owners_.size() || found_admitted_ != found_.size();
  }

  void clear() noexcept {
    modules_.clear();
    newborn_.clear();
    for (const Ref<Tracked>& owner : owners_) held_[slot_of(owner.get())] = nullptr;
    owners_.clear();
    for (const Ref<Tracked>& block : found_) held_found_[slot_of(block.get())] = nullptr;
    found_.clear();
    owners_admitted_ = found_admitted_ = 0;
  }

 private:
  static std::size_t slot_of(const Tracked* owner) noexcept {
    return (address_of(owner) * 0x9E3779B97F4A7C15ULL) >> 56;
  }

  CULVERT_DETAIL_OUT_OF_LINE void hold_anew(Tracked& owner) {
    owners_.push_back(Ref<Tracked>{&owner});
    held_[slot_of(&owner)] = &owner;
  }

  CULVERT_DETAIL_OUT_OF_LINE void hold_found(const Footprint& footprint) {
    find_blocks(footprint, [this](Tracked& block) {
      const Tracked*& slot = held_found_[slot_of(&block)];
      if (slot == &block || !block.try_retain()) return;
      found_.push_back(Ref<Tracked>::adopt(&block));
      slot = &block;
    });
  }

  List<Ref<Tracked>> owners_;
  List<Ref<Tracked>> found_;  ///< Blocks found by address alone.
  std::size_t owners_admitted_ = 0;
  std::size_t found_admitted_ = 0;
  List<Tracked*> modules_;
  List<Tracked*> newborn_;
  const Tracked* held_[256]{};
  const Tracked* held_found_[256]{};
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

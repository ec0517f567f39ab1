#pragma once

#include <culvert/core/detail/word_set.hpp>
#include <culvert/work/work.hpp>

#include <atomic>
#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Why a block is held. Each implies those before it.
enum class Claim : unsigned char {
  found,  ///< The work has its address, and may or may not use it.
  keep,
  read,
  write,
};

/// What deferred work does, beyond using its blocks, that matters when it is enqueued.
enum class Effect : unsigned char {
  host_work = 1,        ///< It may write pageable memory: see host_order.hpp.
  pageable_source = 2,  ///< CUDA reads pageable memory in the call that enqueues it.
  priority = 4,         ///< A launch asked for a priority of its own.
  conditionals = 8,     ///< It cannot run outside a graph.
  value_waits = 16,     ///< It may wait for what later work does.
};

/// For uses that outlive `block`.
inline void disown(List<Use>& uses, const Tracked& block) noexcept {
  for (Use& use : uses) {
    if (use.owner == &block) use.owner = nullptr;
  }
}

/// What deferred work keeps alive, and its first error: that of a graph, a round, a node or an
/// `Enqueue`. Only the effects are safe from several threads.
class Holdings {
 public:
  struct Entry {
    /// Only a graph holds other blocks too.
    [[nodiscard]] Tracked& tracked() const noexcept { return static_cast<Tracked&>(*block); }

    Ref<Block> block;
    Claim claim;
  };

  Holdings() = default;
  Holdings(Holdings&& other) noexcept
      : watched(std::move(other.watched)),
        entries_(std::move(other.entries_)),
        claims_(std::move(other.claims_)),
        touched_(std::move(other.touched_)),
        touched_hashes_(std::move(other.touched_hashes_)),
        outcome_(std::move(other.outcome_)),
        effects_(other.effects_.load()) {}

  /// Adds an entry and says so, unless `block` is held with that claim or a stronger one.
  CULVERT_DETAIL_HOT bool hold(Block& block, Claim claim = Claim::keep) {
    if (has(block, claim)) return false;
    block.retain();
    add(block, claim);
    return true;
  }
  /// Holds what the work reaches by address alone.
  void hold_found(const Footprint& footprint);

  /// In the order in which they were added.
  [[nodiscard]] const List<Entry>& entries() const noexcept { return entries_; }
  /// Whether it holds more than what was found by address.
  [[nodiscard]] bool has_declared() const noexcept;

  /// Notes a use from `each_touch`, for when the work runs on an ordered stream. It holds the
  /// owner.
  void touch(const Use& use);
  [[nodiscard]] std::span<const Use> touched() const noexcept { return touched_.view(); }
  void forget_touched() noexcept {
    touched_.clear();
    touched_hashes_.clear();
  }

  void note(Effect effect) noexcept { effects_ |= static_cast<unsigned>(effect); }
  void forget(Effect effect) noexcept {
    if (has(effect)) effects_ &= ~static_cast<unsigned>(effect);
  }
  [[nodiscard]] bool has(Effect effect) const noexcept {
    return (effects_ & static_cast<unsigned>(effect)) != 0;
  }

  /// Keeps only the first error.
  void note_failure(const Error& error) {
    if (outcome_) outcome_ = error;
  }
  [[nodiscard]] const Result<void>& outcome() const noexcept { return outcome_; }

  /// Gives the blocks away, and forgets their uses.
  [[nodiscard]] List<Entry> take_entries() noexcept;
  /// Lets go of everything, but keeps its room.
  void clear() noexcept;

  bool lists_touches = true;  ///< False for work that is known to run on no ordered stream.
  Ref<Attachment> watched;    ///< Under the watcher's lock, while it is shared.

 private:
  CULVERT_DETAIL_HOT bool has(const Block& block, Claim claim) noexcept {
    return claims_.find(address_of(&block)) >= address_of(&block) + static_cast<unsigned>(claim);
  }
  /// Takes a reference over.
  void add(Block& block, Claim claim);

  List<Entry> entries_;
  WordSet claims_;  ///< Each block's address plus its strongest claim.
  List<Use> touched_;
  WordSet touched_hashes_;
  Result<void> outcome_;
  std::atomic<unsigned> effects_{0};
};

/// Notes what `work` does by its kind alone.
inline void note_effects(const Work& work, Holdings& holdings) noexcept {
  if (work.kind == Work::Kind::host) holdings.note(Effect::host_work);
  if (work.kind == Work::Kind::kernel &&
      (work.kernel.shape.options & LaunchShape::prioritized) != 0)
    holdings.note(Effect::priority);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/work/holdings.ipp>
#endif

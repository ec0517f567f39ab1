#pragma once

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
};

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
        slots_(std::move(other.slots_)),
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

  /// Lets go of everything, but keeps its room.
  void clear() noexcept;

  Ref<Attachment> watched;  ///< Under the watcher's lock, while it is shared.

 private:
  static constexpr std::uint64_t claim_bits = 3;

  [[nodiscard]] CULVERT_DETAIL_HOT std::size_t home_of(std::uint64_t address) const noexcept {
    return (address * 0x9E3779B97F4A7C15ULL) >> 32 & (slots_.size() - 1);
  }
  /// Where the block at `address` is in `slots_`, or else where it belongs.
  CULVERT_DETAIL_HOT std::uint64_t& slot_of(std::uint64_t address) noexcept {
    std::size_t at = home_of(address);
    while (slots_[at] != 0 && (slots_[at] & ~claim_bits) != address)
      at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  }
  CULVERT_DETAIL_HOT bool has(const Block& block, Claim claim) noexcept {
    return !slots_.empty() &&
           slot_of(address_of(&block)) >= address_of(&block) + static_cast<unsigned>(claim);
  }
  /// Takes a reference over.
  void add(Block& block, Claim claim);

  List<Entry> entries_;
  /// A hash table, at most half full, of each block's address plus its strongest claim.
  List<std::uint64_t> slots_;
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

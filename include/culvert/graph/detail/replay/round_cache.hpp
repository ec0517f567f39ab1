#pragma once

// Decides for each round whether to reuse, patch or build a graph, or to launch plainly.
// Calls no CUDA: `Built` is whatever stands for a graph.

#include <culvert/core/detail/list.hpp>
#include <culvert/graph/detail/replay/round.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

template <class Built>
class RoundCache {
 public:
  struct Entry {
    Round round;  ///< What the graph does now.
    Plan plan;
    Bits key;  ///< A hash of the sequence and the plan.
    std::size_t last_used;
    Built built;
    bool patched = false;
  };

  /// With the first two the round is plain: until it repeats, or since it can have no graph.
  enum class Action : unsigned char { await_repeat, go_without, build, use };

  explicit RoundCache(std::size_t capacity) noexcept : capacity_(capacity) {}

  /// For `use`, `match()` is the graph, and `changes()` lists the operations to patch first.
  Action decide(const Round& round) {
    ++clock_;
    planned_ = false;
    const Variants variants = find_closest(round);
    if (match_ != nullptr) {
      key_ = match_->key;
      if (!deserves_a_variant(round, variants)) {
        match_->last_used = clock_;
        return Action::use;
      }
      plan_ = match_->plan;
      planned_ = true;
      return Action::build;
    }
    key_ = hash_of(plan(round).records, round.sequence_hash());
    const bool repeats = recent_.met(key_);
    static_cast<void>(content_repeats(round, false));
    const bool has_room = entries_.size() < capacity_ || victim() != nullptr;
    if (!has_room || given_up_.contains(key_)) return Action::go_without;
    return repeats ? Action::build : Action::await_repeat;
  }

  [[nodiscard]] Entry& match() const noexcept { return *match_; }
  [[nodiscard]] const List<std::uint32_t>& changes() const noexcept { return changes_; }

  /// The plan of `round`, which must be the round last decided on. Made at most once.
  const Plan& plan(const Round& round) {
    if (!planned_) plan_ = round.plan();
    planned_ = true;
    return plan_;
  }

  /// Call it after `decide` said `build`.
  Entry& insert(const Round& round, Built built) {
    if (entries_.size() == capacity_) erase(*victim());
    return entries_.push_back({round, plan(round), key_, clock_, std::move(built)});
  }
  /// After `build`, if CUDA cannot make a graph of this sequence.
  void give_up() noexcept { given_up_.met(key_); }
  /// After `use`, if the patch failed. Gives up on a sequence once two of its graphs have failed
  /// their first patch.
  void forget_match() {
    if (!match_->patched && unpatchable_.met(key_)) give_up();
    erase(*match_);
  }

  [[nodiscard]] std::size_t size() const noexcept { return entries_.size(); }
  /// Null if there is none.
  [[nodiscard]] const Entry* latest() const noexcept {
    const Entry* found = nullptr;
    for (const Entry& entry : entries_) {
      if (found == nullptr || entry.last_used > found->last_used) found = &entry;
    }
    return found;
  }

 private:
  /// The last few distinct hashes. A collision costs time, never a wrong result.
  class Recent {
   public:
    [[nodiscard]] bool contains(Bits hash) const noexcept {
      for (const Bits known : hashes_) {
        if (known == (hash | 1)) return true;
      }
      return false;
    }
    /// Adds `hash`, and says whether it was there already.
    bool met(Bits hash) noexcept {
      if (contains(hash)) return true;
      hashes_[next_++ % std::size(hashes_)] = hash | 1;
      return false;
    }

   private:
    Bits hashes_[64]{};
    std::size_t next_ = 0;
  };

  struct Variants {
    std::size_t count = 0;
    bool one_has_this_memory = false;
  };

  static constexpr std::size_t most_variants = 4;

  Variants find_closest(const Round& round) {
    Variants variants;
    match_ = nullptr;
    for (Entry& entry : entries_) {
      if (!round.has_sequence_of(entry.round)) continue;
      if (!fits_plan(round, entry)) continue;
      ++variants.count;
      variants.one_has_this_memory |= entry.round.memory_hash() == round.memory_hash();
      if (match_ != nullptr && changes_.empty()) continue;
      round.list_changes(entry.round, candidate_,
                         match_ != nullptr ? changes_.size() : round.size());
      if (match_ == nullptr || candidate_.size() < changes_.size()) {
        match_ = &entry;
        changes_.swap(candidate_);
      }
    }
    return variants;
  }

  /// Whether `round` has the plan of `entry`. Plans it only if no graph touches the very same
  /// bytes.
  bool fits_plan(const Round& round, const Entry& entry) {
    if (round.has_touches_of(entry.round)) return true;
    for (const Entry& twin : entries_) {
      if (planned_) break;
      if (round.has_sequence_of(twin.round) && round.has_touches_of(twin.round))
        return twin.key == entry.key && twin.plan == entry.plan;
    }
    return plan(round) == entry.plan;
  }

  /// Bodies that alternate, or buffers that are swapped, would have most nodes patched back and
  /// forth for ever. A second graph of the sequence, a variant, spares that. It never evicts
  /// another graph.
  bool deserves_a_variant(const Round& round, const Variants& variants) noexcept {
    if (changes_.size() * 4 <= round.size() || variants.count >= most_variants) return false;
    return entries_.size() < capacity_ && content_repeats(round, variants.one_has_this_memory) &&
           !given_up_.contains(key_);
  }

  bool content_repeats(const Round& round, bool memory_is_cached) noexcept {
    const bool values = recent_contents_.met(mix(key_, round.values_hash()));
    const bool memory = recent_contents_.met(mix(~key_, round.memory_hash()));
    return values || (memory && !memory_is_cached);
  }

  /// The graph to evict: the one unused longest, if that is long enough, or else null. Building
  /// costs far more than a plain round, so more bodies than fit must not keep pushing each other
  /// out.
  [[nodiscard]] const Entry* victim() const noexcept {
    const Entry* oldest = nullptr;
    for (const Entry& entry : entries_) {
      const bool stale = clock_ - entry.last_used > 8 * capacity_;
      if (stale && (oldest == nullptr || entry.last_used < oldest->last_used)) oldest = &entry;
    }
    return oldest;
  }

  void erase(const Entry& entry) {
    entries_.erase_at(static_cast<std::size_t>(&entry - entries_.data()));
  }

  std::size_t capacity_;
  List<Entry> entries_;
  std::size_t clock_ = 0;
  Recent recent_;
  Recent recent_contents_;
  Recent unpatchable_;
  Recent given_up_;

  // About the round last decided on.
  Entry* match_ = nullptr;
  Bits key_ = 0;
  Plan plan_;
  bool planned_ = false;
  List<std::uint32_t> changes_;
  List<std::uint32_t> candidate_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// What is known of a body's pure calls, by callable and arguments.

#include <culvert/graph/detail/replay/captured_work.hpp>

#include <map>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class CallCache {
 public:
  struct Entry {
    [[nodiscard]] bool is_captured() const noexcept { return static_cast<bool>(work.lease); }

    FlatList<Bits> key;
    Bits allocations;
    std::size_t last_used;
    CapturedWork work{};
    Tally obstacle = nullptr;  ///< Why it runs directly each time, if it does.
    bool has_run = false;
  };

  /// The entry of that call, made now if need be. It stays valid until `end_round`.
  Entry& find(const CallIdentity& call, const Footprint& footprint) {
    key_.clear();
    key_.append(address_of(call.code));
    for (std::size_t i = 0; i < call.count; ++i) {
      const std::size_t bytes = call.parameters[i].size;
      key_.end_at(pack(key_.room_for(bytes / 8 + 1), call.values[i], bytes));
    }
    const Bits hash = hash_of(key_);
    Bits allocations = 0;
    for (const Use& use : footprint.uses)
      allocations = mix(allocations, use.owner != nullptr ? use.owner->serial : 0);
    for (auto at = entries_.lower_bound(hash); at != entries_.end() && at->first == hash; ++at) {
      Entry& entry = at->second;
      // A copy in a child graph may refer to the allocation, and addresses are reused.
      const bool is_child = entry.is_captured() && entry.work.steps.empty();
      if (entry.key != key_ || (is_child && entry.allocations != allocations)) continue;
      if (!entry.work.has_its_memory()) continue;
      entry.allocations = allocations;
      entry.last_used = clock_;
      return entry;
    }
    return entries_.emplace(hash, Entry{key_, allocations, clock_})->second;
  }

  void end_round() noexcept {
    if (++clock_ % (patience / 4) != 0) return;
    for (auto at = entries_.begin(); at != entries_.end();)
      at = clock_ - at->second.last_used > patience ? entries_.erase(at) : std::next(at);
  }

 private:
  static constexpr std::size_t patience = 64;  ///< The rounds that an unused entry is kept for.

  std::multimap<Bits, Entry> entries_;
  std::size_t clock_ = 0;
  FlatList<Bits> key_;  ///< Kept for its room.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

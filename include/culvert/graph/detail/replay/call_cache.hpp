#pragma once

// The captures of a body's `enqueue`s, by callable and arguments.

#include <culvert/graph/detail/replay/captured_work.hpp>

#include <map>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class CallCache {
 public:
  /// The capture of that call, or null. A pointer stays valid until `end_round`.
  CapturedWork* find(const CallIdentity& call, const Footprint& footprint) {
    key_.clear();
    key_.append(address_of(call.code));
    for (std::size_t i = 0; i < call.count; ++i) {
      const std::size_t bytes = call.parameters[i].size;
      key_.end_at(pack(key_.room_for(bytes / 8 + 1), call.values[i], bytes));
    }
    hash_ = hash_of(key_);
    allocations_ = 0;
    for (const Use& use : footprint.uses)
      allocations_ = mix(allocations_, use.owner != nullptr ? use.owner->serial : 0);
    for (auto at = entries_.lower_bound(hash_); at != entries_.end() && at->first == hash_; ++at) {
      Entry& entry = at->second;
      // A copy in a child graph may refer to the allocation, and addresses are reused.
      if (entry.key != key_ || (entry.work.steps.empty() && entry.allocations != allocations_))
        continue;
      entry.last_used = clock_;
      return &entry.work;
    }
    return nullptr;
  }

  /// Keeps `work` as the capture of the call that `find` was last asked for.
  CapturedWork& insert(CapturedWork work) {
    return entries_.emplace(hash_, Entry{key_, allocations_, clock_, std::move(work)})->second.work;
  }

  /// Whether the callable and the arguments' bytes decide all that the call does. Asks the driver.
  static bool is_repeatable(const CallIdentity& identity, const Call& call) {
    for (std::size_t i = 0; i < identity.count; ++i) {
      const Role role = identity.parameters[i].role;
      if (role == Role::generator) return false;
      if (role != Role::pointer) continue;
      const void* pointer = nullptr;
      std::memcpy(static_cast<void*>(&pointer), identity.values[i], sizeof pointer);
      if (pointer == nullptr) continue;
      const Result<PointerFacts> facts = inspect(pointer, call);
      if (!facts || facts->residence != Residence::device) return false;
    }
    return true;
  }

  void end_round() noexcept {
    if (++clock_ % (patience / 4) != 0) return;
    for (auto at = entries_.begin(); at != entries_.end();)
      at = clock_ - at->second.last_used > patience ? entries_.erase(at) : std::next(at);
  }

 private:
  static constexpr std::size_t patience = 64;  ///< The rounds that an unused capture is kept for.

  struct Entry {
    FlatList<Bits> key;
    Bits allocations;
    std::size_t last_used;
    CapturedWork work;
  };

  std::multimap<Bits, Entry> entries_;
  std::size_t clock_ = 0;

  // Of the call that `find` was last asked for.
  FlatList<Bits> key_;
  Bits hash_ = 0;
  Bits allocations_ = 0;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

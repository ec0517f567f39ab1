#pragma once

#include <culvert/work/holdings.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY void Holdings::add(Block& block, Claim claim) {
  entries_.push_back({Ref<Block>::adopt(&block), claim});
  if (2 * entries_.size() > slots_.size()) {
    List<std::uint64_t> known(slots_.empty() ? 16 : 2 * slots_.size());
    known.swap(slots_);
    for (const std::uint64_t slot : known) {
      if (slot != 0) slot_of(slot & ~claim_bits) = slot;
    }
  }
  slot_of(address_of(&block)) = address_of(&block) + static_cast<unsigned>(claim);
}

CULVERT_DETAIL_BODY void Holdings::hold_found(const Footprint& footprint) {
  find_blocks(footprint, [this](Tracked& block) {
    if (!has(block, Claim::found) && block.try_retain()) add(block, Claim::found);
  });
}

CULVERT_DETAIL_BODY bool Holdings::has_declared() const noexcept {
  for (const Entry& entry : entries_) {
    if (entry.claim != Claim::found) return true;
  }
  return false;
}

CULVERT_DETAIL_BODY void Holdings::clear() noexcept {
  // The table may be far larger than the entries need, so empty only the runs that they are in.
  for (const Entry& entry : entries_) {
    for (std::size_t at = home_of(address_of(entry.block.get())); slots_[at] != 0;
         at = (at + 1) & (slots_.size() - 1))
      slots_[at] = 0;
  }
  entries_.clear();
  outcome_ = {};
  effects_.store(0, std::memory_order_relaxed);
  watched.reset();
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

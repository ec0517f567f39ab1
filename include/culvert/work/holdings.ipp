#pragma once

#include <culvert/work/holdings.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY void Holdings::add(Block& block, Claim claim) {
  entries_.push_back({Ref<Block>::adopt(&block), claim});
  claims_.insert(address_of(&block) + static_cast<unsigned>(claim));
}

CULVERT_DETAIL_BODY void Holdings::hold_found(const Footprint& footprint) {
  find_blocks(footprint, [this](Tracked& block) {
    if (!has(block, Claim::found) && block.try_retain()) add(block, Claim::found);
  });
}

CULVERT_DETAIL_BODY void Holdings::touch(const Use& use) {
  const std::uint64_t place =
      mix(mix(mix(mix(0, address_of(use.data)), use.bytes), use.pitch), use.slice_pitch);
  if (!touched_hashes_.insert(
          mix(place, static_cast<unsigned>(use.access) + (use.reads_entries ? 4U : 0U)) | 4))
    return;
  Use& kept = touched_.push_back(use);
  if (use.owner != nullptr && use.owner->is_proxy) kept.owner = nullptr;  // A graph outlives it.
}

CULVERT_DETAIL_BODY bool Holdings::has_declared() const noexcept {
  for (const Entry& entry : entries_) {
    if (entry.claim != Claim::found) return true;
  }
  return false;
}

CULVERT_DETAIL_BODY List<Holdings::Entry> Holdings::take_entries() noexcept {
  claims_.clear();
  forget_touched();
  return std::exchange(entries_, {});
}

CULVERT_DETAIL_BODY void Holdings::clear() noexcept {
  claims_.clear();
  forget_touched();
  entries_.clear();
  outcome_ = {};
  effects_.store(0, std::memory_order_relaxed);
  watched.reset();
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/memory/detail/allocation/shelf.hpp>

#include <bit>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY void ResourceAllocation::allow_shelving(Pool& pool) {
  era_ = pool.era;
  if (!pool.may_shelve(bytes)) return;
  pool_ = Ref<Pool>{&pool};
  capacity_ = bytes;
  Shelf::prepare(home() != nullptr ? home()->cache : pool.idle_shelf, pool);
  recycle = home() != nullptr ? &shelve_at_home : &shelve_after_barrier;
}

CULVERT_DETAIL_BODY bool ResourceAllocation::shelve_at_home(Block& block) noexcept {
  auto& self = static_cast<ResourceAllocation&>(block);
  self.forget_joined_lanes();
  if (!self.used_only_at_home() || self.has_unseen_users || self.has_table || self.capacity_ == 0)
    return false;
  self.forget_past();
  self.expect_raw_work();
  return static_cast<Shelf*>(self.home()->cache.load())->put(self);
}

CULVERT_DETAIL_BODY bool ResourceAllocation::shelve_after_barrier(Block& block) noexcept {
  auto& self = static_cast<ResourceAllocation&>(block);
  if (self.is_held_back()) {
    self.set_held_back(false);
    return self.keep_instead();
  }
  if (!self.has_unseen_users || self.has_table) return false;
  self.forget_joined_lanes();
  if (!self.used_only_at_home()) return false;
  // First, since another thread may end the wait at once.
  self.held_bytes = self.bytes;
  self.has_unseen_users = false;
  self.set_held_back(true);
  if (self.share_barrier()) return true;
  self.has_unseen_users = true;
  return false;
}

CULVERT_DETAIL_BODY bool ResourceAllocation::can_serve(std::size_t wanted,
                                                       const MemoryResource& source) noexcept {
  if (resource.get() != &source || has_unseen_users || has_table || !used_only_at_home())
    return false;
  // Guards, and any resource but a built-in pool, rely on the size.
  const Pool* const pool = state_of(*resource).pool;
  if (guard != 0 || pool == nullptr || pool->lasting != resource) return wanted == bytes;
  return wanted <= room && room / 2 <= wanted + MemoryResource::alignment;
}

CULVERT_DETAIL_BODY bool ResourceAllocation::keep_instead() noexcept {
  if (capacity_ == 0 || residence != Residence::pinned || faulted) return false;
  forget_past();
  return static_cast<Shelf*>(pool_->idle_shelf.load())->put(*this);
}

CULVERT_DETAIL_BODY std::size_t Shelf::bin_of(std::size_t bytes) noexcept {
  if (bytes < 256) return 0;
  const auto doublings = static_cast<std::size_t>(std::bit_width(bytes)) - 9;
  return 8 * doublings + ((bytes >> (doublings + 5)) & 7);
}

CULVERT_DETAIL_BODY void Shelf::count(const ResourceAllocation& block, Flow flow) noexcept {
  const std::size_t one = flow == Flow::in ? 1 : 0 - std::size_t{1};
  blocks_ += one;
  is_warm_.store(true, std::memory_order_relaxed);
  if (block.capacity_ < large) {
    bytes_ += one * block.capacity_;
    return;
  }
  is_large_warm_.store(true, std::memory_order_relaxed);
  const std::size_t before = large_blocks_.load(std::memory_order_relaxed);
  large_blocks_.store(before + one, std::memory_order_relaxed);
  if (before == 0 || before + one == 0) process_part<Caches>().with_large_blocks += one;
}

CULVERT_DETAIL_BODY bool Shelf::put(ResourceAllocation& block) noexcept {
  Pool& pool = *block.pool_;
  // A shelf must not keep a user's resource alive. This drops it after the lock, since the last
  // reference to it empties the shelves.
  std::shared_ptr<MemoryResource> resource;
  const std::scoped_lock lock{mutex_};
  if (ended_ || block.era_ != pool.era || bin_of(block.capacity_) >= bin_count) return false;
  if (blocks_ == (block.residence == Residence::pinned ? most_pinned_blocks : most_blocks) ||
      (block.capacity_ < large && bytes_ + block.capacity_ > most_bytes)) {
    is_full_.store(true, std::memory_order_relaxed);
    return false;
  }
  if (!pool.add_shelved(number_, block.capacity_)) return false;
  if (block.resource != pool.lasting) resource.swap(block.resource);
  if (resource) account(*resource, block.bytes, Flow::in);
  count(block, Flow::in);
  block.next = std::exchange(bins_[bin_of(block.capacity_)], &block);
  return true;
}

CULVERT_DETAIL_BODY Ref<ResourceAllocation> Shelf::take(const std::atomic<Cache*>& shelf,
                                                        const Pool& pool, const Context& context,
                                                        std::size_t bytes) noexcept {
  auto* const self = static_cast<Shelf*>(shelf.load(std::memory_order_acquire));
  const std::size_t first = bin_of(bytes);
  if (self == nullptr || bytes == 0) return {};
  // A miss of a large block costs more, and more sizes would each hold their own.
  const std::size_t end = first + (bytes < large ? 2 : 8);
  const std::scoped_lock lock{self->mutex_};
  for (std::size_t bin = first; bin < end && bin < bin_count; ++bin) {
    Block** link = &self->bins_[bin];
    for (int tries = 8; tries != 0 && *link != nullptr; --tries, link = &(*link)->next) {
      auto& block = static_cast<ResourceAllocation&>(**link);
      if (block.capacity_ < bytes || block.pool_.get() != &pool || block.context != &context) {
        continue;
      }
      *link = block.next;
      self->count(block, Flow::out);
      block.pool_->shelved.remove(self->number_, block.capacity_);
      block.bytes = bytes;

      block.revive();
      return Ref<ResourceAllocation>::adopt(&block);
    }
  }
  return {};
}

CULVERT_DETAIL_BODY void Shelf::prepare(std::atomic<Cache*>& shelf, Pool& pool) {
  // Nothing tells when a borrowed stream ends, so other shelves are emptied in turn to make room.
  constexpr std::size_t few_shelves = 16;
  constexpr std::size_t most_shelves = 128;
  auto& caches = process_part<Caches>();
  int turns = pool.is_crowded.load(std::memory_order_relaxed) && pool.is_crowded.exchange(false);
  if (shelf == nullptr) {
    Ref<Shelf> made = listed(make_block<Shelf>(caches.made++));
    Cache* none = nullptr;
    if (shelf.compare_exchange_strong(none, made.get())) static_cast<void>(made.detach());
    if (caches.size() > most_shelves) turns = 2;
    for (int left = caches.size() > few_shelves ? 6 : 0; left != 0; --left) {
      if (const Ref<Block> other = caches.take_turn())
        static_cast<Cache&>(*other).evict(Eviction::cold);
    }
  }
  if (auto& own = static_cast<Shelf&>(*shelf); own.is_full_.exchange(false))
    own.clear_bins(0, bin_of(large));
  for (; turns != 0; --turns) {
    if (const Ref<Block> other = caches.take_turn())
      static_cast<Cache&>(*other).evict(Eviction::room);
  }
}

CULVERT_DETAIL_BODY void Shelf::make_way(const std::atomic<Cache*>& shelf,
                                         std::size_t bytes) noexcept {
  auto& caches = process_part<Caches>();
  if (bytes < large || caches.with_large_blocks == 0) return;
  auto* const own = static_cast<Shelf*>(shelf.load());
  if (own != nullptr)
    own->clear_bins(bin_of(large), bin_of(bytes) < bin_count ? bin_of(bytes) + 1 : bin_count);
  if (own != nullptr && own->large_blocks_ != 0 && caches.with_large_blocks == 1) return;
  for (const Ref<Block>& other : caches.all()) {
    if (other.get() != own) static_cast<Cache&>(*other).evict(Eviction::cold);
  }
}

CULVERT_DETAIL_BODY std::size_t Shelf::clear(Cache& self, Eviction eviction) noexcept {
  auto& shelf = static_cast<Shelf&>(self);
  if (eviction == Eviction::cold) {
    const bool is_warm = shelf.is_warm_.exchange(false);
    if (!shelf.is_large_warm_.exchange(false))
      shelf.clear_bins(is_warm ? bin_of(large) : 0, bin_count);
  } else if (eviction <= Eviction::ended) {
    if (const std::scoped_lock lock{shelf.mutex_}; eviction == Eviction::ended) shelf.ended_ = true;
    shelf.is_full_ = false;
    shelf.clear_bins(0, bin_count);
  }
  return 0;
}

CULVERT_DETAIL_BODY void Shelf::clear_bins(std::size_t first, std::size_t end) noexcept {
  Queue<Block> taken;
  {
    const std::scoped_lock lock{mutex_};
    for (std::size_t bin = first; bin < end; ++bin) {
      while (Block* const block = bins_[bin]) {
        bins_[bin] = block->next;
        count(static_cast<ResourceAllocation&>(*block), Flow::out);
        taken.push(*block);
      }
    }
  }
  while (Block* const one = taken.pop()) {
    auto& block = static_cast<ResourceAllocation&>(*one);
    block.bytes = std::exchange(block.capacity_, 0);
    block.pool_->shelved.remove(number_, block.bytes);
    release(block);
  }
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

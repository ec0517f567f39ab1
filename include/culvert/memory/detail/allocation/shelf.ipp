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
  if (home() != nullptr) recycle = &shelve_at_home;
}

CULVERT_DETAIL_BODY bool ResourceAllocation::shelve_at_home(Block& block) noexcept {
  auto& self = static_cast<ResourceAllocation&>(block);
  if (!self.used_only_at_home()) return false;
  Lane& lane = *self.home();
  self.forget_past();
  // This fence lets `clear` tell that the block is unused, whatever the stream was given since.
  if (lane.is_foreign() && !lane.clock->is_idle()) {
    if (this_thread().in_callback) return false;
    self.ready_fence = lane.last_fence();
  }
  return static_cast<Shelf*>(lane.cache.load())->put(self);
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

CULVERT_DETAIL_BODY bool Shelf::put(ResourceAllocation& block) noexcept {
  Pool& pool = *block.pool_;
  // A shelf must not keep a user's resource alive. This drops it after the lock, since the last
  // reference to it empties the shelves.
  std::shared_ptr<MemoryResource> resource;
  const std::scoped_lock lock{mutex_};
  if (ended_ || block.era_ != pool.era) return false;
  if (blocks_ == most_blocks || bytes_ + block.capacity_ > most_bytes) {
    is_full_.store(true, std::memory_order_relaxed);
    return false;
  }
  if (!pool.add_shelved(number_, block.capacity_)) return false;
  if (block.resource != pool.lasting) resource.swap(block.resource);
  if (resource) account(*resource, block.bytes, Flow::in);
  ++blocks_;
  bytes_ += block.capacity_;
  block.next = std::exchange(bins_[bin_of(block.capacity_)], &block);
  return true;
}

CULVERT_DETAIL_BODY Ref<ResourceAllocation> Shelf::take(const std::atomic<Cache*>& shelf,
                                                        const Pool& pool, const Context& context,
                                                        std::size_t bytes) noexcept {
  auto* const self = static_cast<Shelf*>(shelf.load(std::memory_order_acquire));
  const std::size_t first = bin_of(bytes);
  if (self == nullptr || bytes == 0 || first + 1 >= bin_count) return {};
  const std::scoped_lock lock{self->mutex_};
  for (const std::size_t bin : {first, first + 1}) {
    Block** link = &self->bins_[bin];
    for (int tries = 8; tries != 0 && *link != nullptr; --tries, link = &(*link)->next) {
      auto& block = static_cast<ResourceAllocation&>(**link);
      if (block.capacity_ < bytes || block.pool_.get() != &pool || block.context != &context) {
        continue;
      }
      *link = block.next;
      --self->blocks_;
      self->bytes_ -= block.capacity_;
      block.pool_->shelved.remove(self->number_, block.capacity_);
      block.bytes = bytes;
      block.serial = next_serial();
      block.revive();
      return Ref<ResourceAllocation>::adopt(&block);
    }
  }
  return {};
}

CULVERT_DETAIL_BODY void Shelf::prepare(std::atomic<Cache*>& shelf, Pool& pool) {
  // Nothing tells when a borrowed stream ends, so other shelves are emptied in turn to make room.
  constexpr std::size_t most_shelves = 128;
  auto& caches = process_part<Caches>();
  int turns = pool.is_crowded.load(std::memory_order_relaxed) && pool.is_crowded.exchange(false);
  if (shelf == nullptr) {
    Ref<Shelf> made = listed(make_block<Shelf>(caches.made++));
    Cache* none = nullptr;
    if (shelf.compare_exchange_strong(none, made.get())) static_cast<void>(made.detach());
    if (caches.size() > most_shelves) turns = 2;
  }
  if (auto& own = static_cast<Shelf&>(*shelf); own.is_full_) clear(own, Eviction::room);
  for (; turns != 0; --turns) {
    if (const Ref<Block> other = caches.take_turn())
      static_cast<Cache&>(*other).evict(Eviction::room);
  }
}

CULVERT_DETAIL_BODY std::size_t Shelf::clear(Cache& self, Eviction eviction) noexcept {
  if (eviction > Eviction::ended) return 0;
  auto& shelf = static_cast<Shelf&>(self);
  Queue<Block> taken;
  {
    const std::scoped_lock lock{shelf.mutex_};
    shelf.ended_ = shelf.ended_ || eviction == Eviction::ended;
    shelf.is_full_ = false;
    for (Block*& bin : shelf.bins_) {
      while (bin != nullptr) taken.push(*std::exchange(bin, bin->next));
    }
    shelf.blocks_ = shelf.bytes_ = 0;
  }
  while (Block* const next = taken.pop()) {
    auto& block = static_cast<ResourceAllocation&>(*next);
    block.pool_->shelved.remove(shelf.number_, std::exchange(block.capacity_, 0));
    Lane* const home = block.home();
    const bool by_fence = home != nullptr && home->is_foreign() && !in_callback() &&
                          (home->owned() == nullptr || eviction == Eviction::spares ||
                           (eviction == Eviction::room && !home->has_unseen_work));
    if (by_fence && block.ready_fence && block.ready_fence->is_done()) block.set_home(nullptr);
    release(block);
  }
  return 0;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

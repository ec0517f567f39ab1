#pragma once

#include <culvert/lifetime/detail/block_list.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY void BlockList::add(Listed& block) noexcept {
  const std::scoped_lock lock{mutex_};
  if (first_ == nullptr) first_ = &block;
  block.list_ = this;
  block.after_ = first_;
  block.before_ = first_->before_;
  block.before_->after_ = &block;
  first_->before_ = &block;
  ++size_;
}

CULVERT_DETAIL_BODY List<Ref<Block>> BlockList::all() {
  List<Ref<Block>> alive;
  const std::scoped_lock lock{mutex_};
  Listed* block = first_;
  for (std::size_t left = size_; left != 0; --left, block = block->after_) {
    if (block->try_retain()) alive.push_back(Ref<Block>::adopt(block));
  }
  return alive;
}

CULVERT_DETAIL_BODY Ref<Block> BlockList::take_turn() noexcept {
  const std::scoped_lock lock{mutex_};
  if (first_ == nullptr) return {};
  Listed* const block = std::exchange(first_, first_->after_);
  return Ref<Block>::adopt(block->try_retain() ? block : nullptr);
}

CULVERT_DETAIL_BODY Listed::~Listed() {
  if (list_ == nullptr) return;
  const std::scoped_lock lock{list_->mutex_};
  before_->after_ = after_;
  after_->before_ = before_;
  if (list_->first_ == this) list_->first_ = after_ != this ? after_ : nullptr;
  --list_->size_;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

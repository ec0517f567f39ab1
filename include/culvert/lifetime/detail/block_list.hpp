#pragma once

// Lists of all blocks of one kind, which do not own them.

#include <culvert/core/detail/list.hpp>
#include <culvert/lifetime/detail/block.hpp>

#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class Listed;

/// Its calls give references, so that the blocks are worked on outside its lock.
class BlockList {
 public:
  void add(Listed& block) noexcept;

  /// The blocks that still have a reference.
  [[nodiscard]] List<Ref<Block>> all();

  /// The next block, round robin. Null if it has lost its last reference, or there is none.
  [[nodiscard]] Ref<Block> take_turn() noexcept;

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

 private:
  friend class Listed;

  std::mutex mutex_;
  Listed* first_ = nullptr;  ///< Of a ring.
  std::atomic<std::size_t> size_{0};
};

class Listed : public Block {
 public:
  using Block::Block;

 protected:
  ~Listed();

 private:
  friend class BlockList;

  BlockList* list_ = nullptr;
  Listed* before_ = this;
  Listed* after_ = this;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/block_list.ipp>
#endif

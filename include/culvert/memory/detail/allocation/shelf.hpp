#pragma once

// The caches in front of a pool. Device memory that one stream used stays with that stream, where
// stream order makes reuse safe with no event and no driver call. Pinned memory, which the host
// writes at once, comes to its pool's shelf only when all its uses are done.

#include <culvert/memory/detail/allocation/allocation.hpp>

#include <cstddef>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Memory from a resource. If that is a pool, the whole block may go on a shelf when it is freed.
class ResourceAllocation final : public Allocation {
 public:
  using Allocation::Allocation;

  /// Lets this block, which `pool` has just filled, go on its home lane's shelf when it is freed
  /// or, if it has no home, on the pool's. Call it before the block is shared.
  void allow_shelving(Pool& pool);

  bool keep_instead() noexcept;

  /// Whether it could be a new buffer of `wanted` bytes from `source` instead.
  [[nodiscard]] bool can_serve(std::size_t wanted, const MemoryResource& source) noexcept;

  std::size_t room = 0;  ///< The bytes that the resource gave.

 private:
  friend class Shelf;

  static bool shelve_at_home(Block& block) noexcept;
  /// For pinned memory. It gets the block at its last drop, and again after the barrier.
  static bool shelve_after_barrier(Block& block) noexcept;

  std::size_t capacity_ = 0;  ///< Zero unless it may be shelved.
  unsigned era_ = 0;
};

class Shelf final : public Cache {
 public:
  explicit Shelf(std::size_t number) noexcept : Cache(&clear), number_(number) {}

  /// A block from `pool` and of `context` that holds `bytes`, or null. The caller keeps the
  /// resource of `pool` alive, and sets the block's `resource`.
  static Ref<ResourceAllocation> take(const std::atomic<Cache*>& shelf, const Pool& pool,
                                      const Context& context, std::size_t bytes) noexcept;

  /// Makes `shelf` if need be, and room on it, after `take` found nothing.
  static void prepare(std::atomic<Cache*>& shelf, Pool& pool);

  /// Call it before asking the pool for `bytes` that `shelf` did not have. If that is much, has the
  /// shelves give back large blocks, which the pool can merge and give to any stream.
  static void make_way(const std::atomic<Cache*>& shelf, std::size_t bytes) noexcept;

  /// Takes a block that has no reference, unless there is no room. Calls no CUDA.
  bool put(ResourceAllocation& block) noexcept;

 private:
  static constexpr std::size_t most_blocks = 512;
  /// Room for all that one barrier gives back.
  static constexpr std::size_t most_pinned_blocks = 8192;
  /// Of the blocks below `large`. The pool bounds the others.
  static constexpr std::size_t most_bytes = std::size_t{256} << 20;
  static constexpr std::size_t large = std::size_t{8} << 20;
  /// Eight for each doubling from 256 bytes to 4 GiB.
  static constexpr std::size_t bin_count = 8 * 24 + 1;

  static std::size_t bin_of(std::size_t bytes) noexcept;
  static std::size_t clear(Cache& self, Eviction eviction) noexcept;

  /// Releases the blocks in the bins from `first` to before `end`.
  void clear_bins(std::size_t first, std::size_t end) noexcept;
  /// Counts `block` as put or as taken. Needs `mutex_`.
  void count(const ResourceAllocation& block, Flow flow) noexcept;

  const std::size_t number_;  ///< Picks its share in each pool's `Quota`.
  std::mutex mutex_;          ///< Never held across a CUDA call or a destructor.
  std::size_t blocks_ = 0;
  std::size_t bytes_ = 0;
  std::atomic<std::size_t> large_blocks_{0};
  // Whether any block, and a large one, came or went since the last `Eviction::cold`.
  std::atomic<bool> is_warm_{false};
  std::atomic<bool> is_large_warm_{false};
  bool ended_ = false;
  std::atomic<bool> is_full_{false};
  Block* bins_[bin_count]{};  ///< Stacks.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/allocation/shelf.ipp>
#endif

#pragma once

// A radix tree over addresses, which is read without a lock. Calls no CUDA.

#include <culvert/core/detail/config.hpp>

#include <atomic>
#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Maps each 256 bytes of a 48-bit space to at most one pointer, which must be even: an odd cell is
/// a child node. A range takes the widest cells that it covers. One thread changes it at a time.
class AddressNode {
 public:
  static constexpr int address_bits = 48;

  /// The pointer for `address`, or zero. Call it on the root.
  template <int Shift = address_bits - 8>
  [[nodiscard]] CULVERT_DETAIL_HOT std::uintptr_t find(std::uint64_t address) const noexcept {
    const std::uintptr_t cell = cells_[(address >> Shift) % width].load(std::memory_order_acquire);
    if constexpr (Shift > bits) {
      if (is_node(cell)) return node_in(cell)->find<Shift - bits>(address);
    }
    return cell;
  }

  // `first` and `last` are bytes of a range, and lie under this node.

  [[nodiscard]] bool is_free(std::uint64_t first, std::uint64_t last,
                             int shift = top_shift) const noexcept {
    bool free = true;
    split(first, last, shift, [&](std::uint64_t index, std::uint64_t from, std::uint64_t to, bool) {
      const std::uintptr_t cell = cells_[index].load(std::memory_order_relaxed);
      free = free && (is_node(cell) ? node_in(cell)->is_free(from, to, shift - bits) : cell == 0);
    });
    return free;
  }

  /// The range must be free.
  void insert(std::uint64_t first, std::uint64_t last, std::uintptr_t value,
              int shift = top_shift) {
    split(first, last, shift,
          [&](std::uint64_t index, std::uint64_t from, std::uint64_t to, bool whole) {
            std::atomic<std::uintptr_t>& cell = cells_[index];
            if (cell.load(std::memory_order_relaxed) == 0) {
              ++used_;
              cell.store(whole ? value : reinterpret_cast<std::uintptr_t>(new AddressNode) + 1,
                         std::memory_order_release);
            }
            if (!whole) node_in(cell)->insert(from, to, value, shift - bits);
          });
  }

  /// The range must be one that was inserted. Readers may still be in the nodes that become empty,
  /// so those are put on the list `unlinked`, for `destroy`.
  void erase(std::uint64_t first, std::uint64_t last, AddressNode*& unlinked,
             int shift = top_shift) noexcept {
    split(first, last, shift,
          [&](std::uint64_t index, std::uint64_t from, std::uint64_t to, bool whole) {
            if (!whole) {
              AddressNode* const child = node_in(cells_[index]);
              child->erase(from, to, unlinked, shift - bits);
              if (child->used_ != 0) return;
              child->next_ = unlinked;
              unlinked = child;
            }
            --used_;
            cells_[index].store(0, std::memory_order_release);
          });
  }

  static void destroy(AddressNode* unlinked) noexcept {
    while (AddressNode* const node = unlinked) {
      unlinked = node->next_;
      delete node;
    }
  }

 private:
  static constexpr int bits = 8;
  static constexpr int top_shift = address_bits - bits;
  static constexpr std::uint64_t width = 1 << bits;

  static bool is_node(std::uintptr_t cell) noexcept { return cell % 2 != 0; }
  static AddressNode* node_in(std::uintptr_t cell) noexcept {
    return reinterpret_cast<AddressNode*>(cell - 1);  // NOLINT(performance-no-int-to-ptr)
  }

  /// Gives `visit` each cell's index, its part of the range, and whether that takes all of the
  /// cell.
  template <class Visit>
  static void split(std::uint64_t first, std::uint64_t last, int shift, const Visit& visit) {
    const std::uint64_t inside = (std::uint64_t{1} << shift) - 1;
    for (std::uint64_t from = first; from <= last; from = (from | inside) + 1) {
      const std::uint64_t to = (from | inside) < last ? from | inside : last;
      visit((from >> shift) % width, from, to, shift == bits || to - from == inside);
    }
  }

  std::atomic<std::uintptr_t> cells_[width]{};
  unsigned used_ = 0;
  AddressNode* next_ = nullptr;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

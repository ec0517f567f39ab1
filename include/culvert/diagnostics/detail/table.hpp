#pragma once

// Every header-only file compiles the checks, so they keep to this, `List` and `Queue`.

#include <culvert/core/detail/list.hpp>
#include <culvert/lifetime/detail/wait_watcher.hpp>

#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
namespace monitoring {

struct Note : Attachment {
  /// Whether forgetting it would change nothing.
  virtual bool is_spent() { return false; }
};

/// Notes by key. It drops the spent ones whenever it is half full, so it stays as small as they do.
class Table {
 public:
  struct Cell {
    std::uint64_t key = 0;
    Ref<Note> note;
  };

  template <class T>
  [[nodiscard]] T* find(std::uint64_t key) noexcept {
    return cells_.empty() ? nullptr : static_cast<T*>(cell_of(key).note.get());
  }

  /// Takes the first reference of `note` over, and replaces any other note under `key`.
  template <class T>
  T& put(std::uint64_t key, T* note) {
    put_note(key, note);
    return *note;
  }

  /// Some have no note.
  [[nodiscard]] const List<Cell>& cells() const noexcept { return cells_; }

 private:
  CULVERT_DETAIL_OUT_OF_LINE Cell& cell_of(std::uint64_t key) noexcept {
    for (std::size_t at = (key * 0x9E3779B97F4A7C15ULL) >> 32; true; ++at) {
      Cell& cell = cells_[at & (cells_.size() - 1)];
      if (!cell.note || cell.key == key) return cell;
    }
  }

  CULVERT_DETAIL_OUT_OF_LINE void put_note(std::uint64_t key, Note* note) {
    if (2 * used_ >= cells_.size()) rebuild();
    Cell& cell = cell_of(key);
    if (!cell.note) ++used_;
    cell = {key, Ref<Note>::adopt(note)};
  }

  void rebuild() {
    used_ = 0;
    for (Cell& cell : cells_) {
      if (cell.note && !cell.note->is_shared() && cell.note->is_spent()) cell.note.reset();
      if (cell.note) ++used_;
    }
    std::size_t size = 16;
    while (size < 4 * used_) size *= 2;
    List<Cell> old(size);
    old.swap(cells_);
    for (Cell& cell : old) {
      if (cell.note) cell_of(cell.key) = std::move(cell);
    }
  }

  List<Cell> cells_;
  std::size_t used_ = 0;
};

}  // namespace monitoring
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/core/detail/config.hpp>
#include <culvert/core/detail/list.hpp>

#include <cstddef>
#include <cstring>
#include <type_traits>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// A list of plain values that checks its capacity once for several appends, and does not zero the
/// new elements first.
template <class T>
class FlatList {
 public:
  /// Room for up to `count` more values. Write them, then call `end_at`.
  CULVERT_DETAIL_HOT T* room_for(std::size_t count) {
    if (size_ + count > room_) grow(count);
    return storage_.data() + size_;
  }
  void end_at(const T* last) noexcept { size_ = static_cast<std::size_t>(last - begin()); }

  template <class... Values>
  CULVERT_DETAIL_HOT void append(const Values&... values) {
    T* next = room_for(sizeof...(values));
    size_ += sizeof...(values);
    ((*next++ = static_cast<T>(values)), ...);
  }

  void clear() noexcept { size_ = 0; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] const T* begin() const noexcept { return storage_.data(); }
  [[nodiscard]] const T* end() const noexcept { return begin() + size_; }
  T& operator[](std::size_t index) noexcept { return storage_[index]; }
  const T& operator[](std::size_t index) const noexcept { return storage_[index]; }

  /// The first index from `at` on where a list of the same size differs, or `size()`.
  [[nodiscard]] std::size_t next_difference(const FlatList& other, std::size_t at) const noexcept {
    constexpr std::size_t stride = 32;
    while (at + stride <= size_ &&
           std::memcmp(begin() + at, other.begin() + at, stride * sizeof(T)) == 0)
      at += stride;
    while (at < size_ && storage_[at] == other.storage_[at]) ++at;
    return at;
  }

  bool operator==(const FlatList& other) const noexcept {
    static_assert(std::has_unique_object_representations_v<T>);
    return size_ == other.size_ &&
           (size_ == 0 || std::memcmp(begin(), other.begin(), size_ * sizeof(T)) == 0);
  }

 private:
  CULVERT_DETAIL_OUT_OF_LINE void grow(std::size_t count) {
    storage_.resize(2 * (size_ + count));
    room_ = storage_.size();
  }

  List<T> storage_;
  std::size_t size_ = 0;
  std::size_t room_ = 0;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// nvcc takes about 80 ms for each element type of a std::vector, in every file that includes it.
// Internals have dozens of them, so they use this instead.

#include <culvert/core/detail/config.hpp>

#include <cstddef>
#include <new>
#include <span>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The part of `std::vector` that Culvert needs. Moving a `T` must not throw.
template <class T>
class List {
 public:
  using value_type = T;

  List() = default;
  explicit List(std::size_t count) : List() { resize(count); }
  List(const T* first, const T* last) : List() {
    reserve(static_cast<std::size_t>(last - first));
    for (; first != last; ++first) push_back(*first);
  }
  List(const List& other) : List(other.begin_, other.end_) {}
  List(List&& other) noexcept { swap(other); }
  List& operator=(List other) noexcept {
    swap(other);
    return *this;
  }
  CULVERT_DETAIL_OUT_OF_LINE ~List() {
    clear();
    ::operator delete(static_cast<void*>(begin_));
  }

  [[nodiscard]] static List only(const T& element) { return {&element, &element + 1}; }

  void swap(List& other) noexcept {
    trade(begin_, other.begin_);
    trade(end_, other.end_);
    trade(limit_, other.limit_);
  }

  [[nodiscard]] std::size_t size() const noexcept {
    return static_cast<std::size_t>(end_ - begin_);
  }
  [[nodiscard]] bool empty() const noexcept { return begin_ == end_; }
  [[nodiscard]] T* data() noexcept { return begin_; }
  [[nodiscard]] const T* data() const noexcept { return begin_; }
  [[nodiscard]] T* begin() noexcept { return begin_; }
  [[nodiscard]] const T* begin() const noexcept { return begin_; }
  [[nodiscard]] T* end() noexcept { return end_; }
  [[nodiscard]] const T* end() const noexcept { return end_; }
  /// Compiles faster than `std::span`'s constructor from a range.
  [[nodiscard]] std::span<const T> view() const noexcept { return {begin_, size()}; }
  [[nodiscard]] T& back() noexcept { return end_[-1]; }
  [[nodiscard]] const T& back() const noexcept { return end_[-1]; }
  T& operator[](std::size_t index) noexcept { return begin_[index]; }
  const T& operator[](std::size_t index) const noexcept { return begin_[index]; }

  void reserve(std::size_t count) {
    if (count > static_cast<std::size_t>(limit_ - begin_)) move_to_room_for(count);
  }

  /// By value, so `value` may be one of the elements.
  CULVERT_DETAIL_OUT_OF_LINE T& push_back(T value) {
    if (end_ == limit_) move_to_room_for(2 * size() + 1);
    return *::new (static_cast<void*>(end_++)) T(static_cast<T&&>(value));
  }
  void pop_back() noexcept { (--end_)->~T(); }
  /// Destroys the last first.
  void clear() noexcept {
    while (!empty()) pop_back();
  }

  void resize(std::size_t count) {
    while (size() > count) pop_back();
    reserve(count);
    while (size() < count) push_back(T());
  }

  void insert(std::size_t index, T value) {
    T held = static_cast<T&&>(push_back(static_cast<T&&>(value)));
    for (T* at = end_ - 1; at != begin_ + index; --at) *at = static_cast<T&&>(at[-1]);
    begin_[index] = static_cast<T&&>(held);
  }

  void erase_at(std::size_t index) {
    for (T* at = begin_ + index; at + 1 != end_; ++at) *at = static_cast<T&&>(at[1]);
    pop_back();
  }

  /// Keeps the order of the rest. Says whether it removed any.
  template <class Predicate>
  bool erase_if(Predicate unwanted) {
    T* kept = begin_;
    for (T* at = begin_; at != end_; ++at) {
      if (unwanted(*at)) continue;
      if (kept != at) *kept = static_cast<T&&>(*at);
      ++kept;
    }
    const bool any = kept != end_;
    while (end_ != kept) pop_back();
    return any;
  }
  /// `value` must not be one of the elements.
  bool erase(const T& value) {
    return erase_if([&value](const T& element) { return element == value; });
  }

  bool operator==(const List& other) const {
    if (size() != other.size()) return false;
    for (std::size_t i = 0; i < size(); ++i) {
      if (!(begin_[i] == other[i])) return false;
    }
    return true;
  }

 private:
  static void trade(T*& a, T*& b) noexcept {
    T* const first = a;
    a = b;
    b = first;
  }

  CULVERT_DETAIL_OUT_OF_LINE void move_to_room_for(std::size_t count) {
    static_assert(alignof(T) <= alignof(std::max_align_t));
    constexpr std::size_t most = ~std::size_t{0} / 2;  // More than `new` can ever give.
    T* const room =
        static_cast<T*>(::operator new(count > most / sizeof(T) ? most : count * sizeof(T)));
    T* next = room;
    for (T* at = begin_; at != end_; ++at) {
      ::new (static_cast<void*>(next++)) T(static_cast<T&&>(*at));
      at->~T();
    }
    ::operator delete(static_cast<void*>(begin_));
    begin_ = room;
    end_ = next;
    limit_ = room + count;
  }

  T* begin_ = nullptr;
  T* end_ = nullptr;
  T* limit_ = nullptr;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

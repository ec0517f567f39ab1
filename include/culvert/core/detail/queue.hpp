#pragma once

#include <culvert/core/detail/config.hpp>

#include <cstddef>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// First in, first out, linked through each element's `next`, so that it never allocates.
template <class T>
class Queue {
 public:
  void push(T& element) noexcept {
    element.next = nullptr;
    (first_ != nullptr ? last_->next : first_) = &element;
    last_ = &element;
    ++size_;
  }
  /// Null if it is empty.
  T* pop() noexcept {
    T* const element = first_;
    if (element == nullptr) return nullptr;
    first_ = element->next;
    --size_;
    return element;
  }
  [[nodiscard]] T* first() const noexcept { return first_; }
  [[nodiscard]] T* last() const noexcept { return first_ != nullptr ? last_ : nullptr; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

 private:
  T* first_ = nullptr;
  T* last_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

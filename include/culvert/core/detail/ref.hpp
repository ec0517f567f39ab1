#pragma once

#include <culvert/core/detail/config.hpp>

#include <atomic>
#include <concepts>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// An intrusive reference count, which starts at one.
class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  void retain() noexcept { count_.fetch_add(1, std::memory_order_relaxed); }

  /// For lists that do not own. False once the last reference is gone.
  [[nodiscard]] bool try_retain() noexcept {
    int count = count_.load();
    while (count != 0 && !count_.compare_exchange_weak(count, count + 1)) {
    }
    return count != 0;
  }

  [[nodiscard]] bool is_referenced() const noexcept {
    return count_.load(std::memory_order_relaxed) != 0;
  }

  [[nodiscard]] int references() const noexcept { return count_.load(std::memory_order_acquire); }
  [[nodiscard]] bool is_shared() const noexcept { return references() > 1; }

 protected:
  ~Counted() = default;
  /// Gives an object that has no reference its first one again.
  void revive() noexcept { count_.store(1, std::memory_order_release); }
  [[nodiscard]] bool drop_was_last() noexcept {
    return count_.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }

 private:
  std::atomic<int> count_{1};
};

/// One reference to a `T`, which has `retain()` and `drop()`. It avoids `std::swap` and
/// `std::exchange`, which are slow to compile for each of the many `T`s.
template <class T>
class Ref {
 public:
  Ref() = default;
  /// Adds a reference.
  explicit Ref(T* object) noexcept : object_(object) {
    if (object_ != nullptr) object_->retain();
  }
  /// Takes a reference over.
  static Ref adopt(T* object) noexcept {
    Ref ref;
    ref.object_ = object;
    return ref;
  }

  Ref(const Ref& other) noexcept : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(other.detach()) {}
  template <std::derived_from<T> U>
  Ref(Ref<U> other) noexcept : object_(other.detach()) {}
  Ref& operator=(Ref other) noexcept {
    T* const old = object_;
    object_ = other.object_;
    other.object_ = old;
    return *this;
  }
  ~Ref() { reset(); }

  void reset() noexcept {
    if (T* object = detach()) object->drop();
  }
  /// Hands the reference to the caller.
  [[nodiscard]] T* detach() noexcept {
    T* const object = object_;
    object_ = nullptr;
    return object;
  }

  [[nodiscard]] T* get() const noexcept { return object_; }
  T* operator->() const noexcept { return object_; }
  T& operator*() const noexcept { return *object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

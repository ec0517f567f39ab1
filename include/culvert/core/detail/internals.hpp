#pragma once

#include <culvert/core/detail/config.hpp>

#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The one friend through which internals reach into public types.
struct Internals {
  /// The block under an owner, a view or a reference. May be null.
  template <class T>
  static auto block(const T& object) noexcept -> decltype(object.block()) {
    return object.block();
  }
  /// The key by which a view finds its block.
  template <class T>
  static auto key(const T& view) noexcept -> decltype(+view.key_) {
    return view.key_;
  }
  /// An empty view that carries `key`.
  template <class T>
  static T with_key(decltype(T::key_) key) noexcept {
    T view;
    view.key_ = key;
    return view;
  }
  /// Where work that is given to `object` goes.
  template <class T>
  static auto sink(T& object) noexcept -> decltype(object.sink()) {
    return object.sink();
  }
  /// Calls a private constructor.
  template <class T, class... Args>
  static constexpr T make(Args&&... args) {
    return T(std::forward<Args>(args)...);
  }
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

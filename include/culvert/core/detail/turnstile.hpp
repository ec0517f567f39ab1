#pragma once

#include <culvert/core/detail/platform.hpp>

#include <atomic>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Lets in any number of users, or one that closes it behind itself. Unlike with a shared mutex, a
/// user may enter twice, and leave on another thread.
class Turnstile {
 public:
  enum class Closing : unsigned char { done, has_users, was_closed };

  /// Waits while it is closed.
  void enter() noexcept {
    for (const Deadline unending; true; unending.pause()) {
      for (int others = users_; others != closed;) {
        if (users_.compare_exchange_weak(others, others + 1)) return;
      }
    }
  }
  void leave() noexcept { --users_; }
  [[nodiscard]] bool has_users() const noexcept { return users_ > 0; }

  /// Never waits. After `done`, call `open`.
  [[nodiscard]] Closing try_close() noexcept {
    int found = 0;
    if (users_.compare_exchange_strong(found, closed)) return Closing::done;
    return found == closed ? Closing::was_closed : Closing::has_users;
  }
  void open() noexcept { users_ = 0; }

 private:
  static constexpr int closed = -1;
  std::atomic<int> users_{0};
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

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

  static constexpr std::chrono::milliseconds patience{100};

  /// Waits while it is closed.
  void enter() noexcept {
    if (holding_back_ != 0)
      for (const Deadline limit{patience}; holding_back_ != 0 && limit.pause();) {
      }
    if (try_enter()) return;
    for (const Deadline unending; !try_enter();) unending.pause();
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

  /// Until `stop_holding_back`, has new users wait for a while, so that it can be closed although
  /// they overlap each other.
  void hold_back() noexcept { ++holding_back_; }
  void stop_holding_back() noexcept {
    for (int count = holding_back_;
         count != 0 && !holding_back_.compare_exchange_weak(count, count - 1);) {
    }
  }
  /// Waits as long for the present users to leave.
  void await_users() const noexcept {
    for (const Deadline limit{patience}; has_users() && limit.pause();) {
    }
  }

 private:
  bool try_enter() noexcept {
    for (int others = users_; others != closed;) {
      if (users_.compare_exchange_weak(others, others + 1)) return true;
    }
    return false;
  }

  static constexpr int closed = -1;
  std::atomic<int> users_{0};
  std::atomic<int> holding_back_{0};
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

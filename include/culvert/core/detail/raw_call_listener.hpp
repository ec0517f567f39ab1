#pragma once

#include <culvert/core/detail/driver.hpp>
#include <culvert/core/detail/process.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Hears the raw calls of its thread. The runtime makes a context current for each call that needs
/// one. So this leaves the thread with none, and looks whether it has got one since. Calls of the
/// driver API need none, and are heard only if the checks tell it of them.
class RawCallListener {
 public:
  static constexpr char part[] = "RawCallListener";

  /// Gives the thread its context back while Culvert works, or runs what may make raw calls.
  class Pause {
   public:
    Pause() noexcept;
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    RawCallListener* paused_;  ///< Null if it is not open.
  };

  static RawCallListener& own() noexcept;

  // These bracket a span in which it may listen. Spans may nest.
  void open(bool has_peers) noexcept;
  void close() noexcept { is_deaf_ = --open_ != 0 && is_deaf_; }

  /// The thread has to keep its context, so nothing is heard until the outermost span ends.
  [[nodiscard]] bool is_deaf() const noexcept { return is_deaf_; }
  void turn_deaf() noexcept { is_deaf_ = open_ != 0; }

  /// It listens until each `begin` has had its `end`.
  void begin() noexcept;
  /// The thread has called the driver API.
  void tell() noexcept { has_heard_ = has_heard_ || this_thread().hides_context; }
  /// Whether it has heard a call.
  [[nodiscard]] bool end() noexcept;

 private:
  void hide() noexcept;
  void reveal() noexcept;
  /// Has the runtime name `device` although the thread has no context. False if it cannot.
  bool keep_device(int device) noexcept;
  void restore() noexcept;

  static constexpr int most_depth = 16;

  CUcontext hidden_[most_depth]{};  ///< The thread's stack of contexts, from its top.
  int depth_ = 0;
  int own_device_ = -1;  ///< The runtime's, while `keep_device` has changed it.
  int open_ = 0;
  int begun_ = 0;
  int pauses_ = 0;
  bool has_peers_ = false;
  bool is_deaf_ = false;
  bool has_heard_ = false;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/raw_call_listener.ipp>
#endif

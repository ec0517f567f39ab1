#pragma once

#include <culvert/core/detail/driver.hpp>
#include <culvert/core/detail/process.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Hears the raw calls of its thread. The runtime makes a context current for each call that needs
/// one. So this leaves the thread with none, and looks whether it has got one since. Calls of the
/// driver API need none, and are not heard.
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

  // These bracket a span in which it may listen. Earlier pauses do not count there. Spans may nest.
  void open(bool has_peers) noexcept {
    ++open_;
    has_peers_ = has_peers;
  }
  void close() noexcept { --open_; }

  /// It listens until each `begin` has had its `end`.
  void begin() noexcept;
  /// Whether it has heard a call.
  [[nodiscard]] bool end() noexcept;

 private:
  void hide() noexcept;
  void reveal() noexcept;

  static constexpr int most_depth = 4;

  CUcontext hidden_[most_depth]{};  ///< The thread's stack of contexts, from its top.
  int depth_ = 0;
  int open_ = 0;
  int begun_ = 0;
  int pauses_ = 0;
  bool has_peers_ = false;
  bool has_heard_ = false;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/raw_call_listener.ipp>
#endif

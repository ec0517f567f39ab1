#pragma once

#include <culvert/core/detail/process.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Runs `Action` once, when the calling thread exits, unless the process is exiting too.
template <void (*Action)() noexcept>
CULVERT_DETAIL_LOCAL void at_thread_exit() noexcept {
  struct Guard {
    ~Guard() {
      if (!process().exiting) Action();
    }
  };
  pin_this_library();
  static thread_local const Guard guard;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/core/detail/config.hpp>

#include <thread>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Has `thread` run `task`, unless the system has no thread to give.
template <class Task, bool Catches = CULVERT_DETAIL_EXCEPTIONS>
bool try_start_thread(std::thread& thread, Task task) noexcept {
#if CULVERT_DETAIL_EXCEPTIONS
  try {
    thread = std::thread{static_cast<Task&&>(task)};
  } catch (...) {
    return false;
  }
#else
  thread = std::thread{static_cast<Task&&>(task)};
#endif
  return true;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

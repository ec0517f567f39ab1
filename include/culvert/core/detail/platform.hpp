#pragma once

// Clocks, threads and shared libraries, at the lowest cost in compile time.

#include <culvert/core/detail/config.hpp>

#include <cstddef>

// In C++20, libstdc++'s <chrono> and <thread> bring <format> and the iostreams with them.
#if defined(__GLIBCXX__) && __has_include(<bits/chrono.h>) && __has_include(<bits/std_thread.h>)
#include <bits/chrono.h>
#include <bits/std_thread.h>
#include <bits/this_thread_sleep.h>
#else
#include <chrono>
#include <thread>
#endif

#if defined(_WIN32)
struct HINSTANCE__;
extern "C" __declspec(dllimport) int __stdcall GetModuleHandleExA(unsigned long, const char*,
                                                                  HINSTANCE__**);
#else
#include <dlfcn.h>
#endif

namespace culvert::detail {

/// Keeps the shared library that holds `address` mapped until the process ends.
inline void pin_library(const void* address) noexcept {
#if defined(_WIN32)
  constexpr unsigned long pin_by_address = 0x1 | 0x4;
  HINSTANCE__* library = nullptr;
  GetModuleHandleExA(pin_by_address, static_cast<const char*>(address), &library);
#else
  Dl_info info{};
  if (dladdr(address, &info) != 0 && info.dli_fname != nullptr) {
    // Fails, harmlessly, for the program itself.
    if (void* library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE)) {
      dlclose(library);
    }
  }
#endif
}

/// Pins the calling library, whose code now backs objects that may outlive its `dlclose`.
CULVERT_DETAIL_LOCAL inline void pin_this_library() noexcept {
  static const bool pinned = (pin_library(&pinned), true);
  static_cast<void>(pinned);
}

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

/// Paces a polling loop: spins at first, then sleeps.
class Deadline {
 public:
  explicit Deadline(std::chrono::nanoseconds limit) noexcept : limit_(limit) {}

  /// Waits a moment. False once the time is up.
  bool pause() const noexcept {
    const auto waited = std::chrono::steady_clock::now() - start_;
    if (waited >= limit_) return false;
    constexpr std::chrono::microseconds nap{100};
    if (waited < nap) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(nap);
    }
    return true;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::nanoseconds limit_;
};

}  // namespace culvert::detail

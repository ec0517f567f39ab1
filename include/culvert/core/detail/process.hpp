#pragma once

// The way to all state that no object owns. The libraries of a process that were built with this
// release share it. Other releases have their own.

#include <cstdint>
#include <culvert/core/detail/parts.hpp>

#include <atomic>
#include <cstddef>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
class Error;
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class CaptureTicket;
struct Context;
struct Driver;

struct Process {
  std::atomic<Driver*> driver{nullptr};
  /// Puts what the driver has logged about a call that gave `status` into a buffer, as a C string.
  /// Null until the driver is loaded.
  std::atomic<void (*)(int status, char* cause, std::size_t size) noexcept> read_driver_log{
      nullptr};
  std::atomic<bool> exiting{false};
  std::atomic<void (*)(const Error&)> error_handler{nullptr};
  Parts parts{};
};

CULVERT_DETAIL_LOCAL Process& process() noexcept;

// What this library has found so far.
CULVERT_DETAIL_LOCAL inline constinit std::atomic<Process*> known_process{nullptr};
template <class T>
struct CULVERT_DETAIL_LOCAL KnownPart {
  static inline constinit std::atomic<void*> of_process{nullptr};
  static inline constinit thread_local T* of_thread = nullptr;
};

// A launch uses the `hot_` forms, which are inlined. All else calls the others, which compile
// faster.

CULVERT_DETAIL_LOCAL CULVERT_DETAIL_HOT Process& hot_process() noexcept {
  Process* const known = known_process.load(std::memory_order_acquire);
  return known != nullptr ? *known : process();
}

/// The process's one `T`: see `Parts`.
template <class T>
CULVERT_DETAIL_LOCAL CULVERT_DETAIL_OUT_OF_LINE T& process_part() noexcept {
  T* known = static_cast<T*>(KnownPart<T>::of_process.load(std::memory_order_acquire));
  if (known == nullptr)
    KnownPart<T>::of_process.store(known = &process().parts.get<T>(), std::memory_order_release);
  return *known;
}

template <class T>
CULVERT_DETAIL_LOCAL CULVERT_DETAIL_HOT T& hot_process_part() noexcept {
  T* const known = static_cast<T*>(KnownPart<T>::of_process.load(std::memory_order_acquire));
  return known != nullptr ? *known : detail::process_part<T>();
}

/// Each library has a thread-local `T` to offer, and the first one's is taken.
template <class T>
struct CULVERT_DETAIL_LOCAL ThreadPart {
  static constexpr const char* part = T::part;
  T& (*locate)() noexcept = []() noexcept -> T& {
    static constinit thread_local T offered;
    return offered;
  };
};

/// The calling thread's one `T`, which is named like a part and has no destructor.
template <class T>
CULVERT_DETAIL_LOCAL CULVERT_DETAIL_OUT_OF_LINE T& thread_part() noexcept {
  T*& known = KnownPart<T>::of_thread;
  if (known == nullptr) known = &process().parts.get<ThreadPart<T>>().locate();
  return *known;
}

template <class T>
CULVERT_DETAIL_LOCAL CULVERT_DETAIL_HOT T& hot_thread_part() noexcept {
  T* const known = KnownPart<T>::of_thread;
  return known != nullptr ? *known : detail::thread_part<T>();
}

/// What CUDA allows the calling thread.
struct Thread {
  static constexpr char part[] = "Thread";

  bool in_callback = false;
  bool relaxed = false;         ///< The capture mode is already switched.
  bool hides_captures = false;  ///< Those that it begins now are short, and not the user's.
  bool hides_context = false;   ///< The `RawCallListener` has left it with none.
  const Context* banning = nullptr;
  CaptureTicket* newest_capture = nullptr;  ///< Of those that it began and has not ended.
};

CULVERT_DETAIL_LOCAL Thread& this_thread() noexcept;

/// Marks code that CUDA calls back, where no CUDA call is allowed.
class CallbackScope {
 public:
  CallbackScope() noexcept { this_thread().in_callback = true; }
  ~CallbackScope() { this_thread().in_callback = outer_; }
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;

 private:
  bool outer_ = this_thread().in_callback;
};

/// Gives a variable a value until the end of the scope.
template <class T>
class Setting {
 public:
  Setting(T& variable, T value) noexcept : variable_(variable), outer_(variable) {
    variable = value;
  }
  ~Setting() { variable_ = outer_; }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  T& variable_;
  T outer_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/process.ipp>
#endif

#pragma once

// All state that is not owned by some object. The libraries of a process that were built with this
// release share one `Process`, and one `Thread` for each thread. Other releases have their own.

#include <cstdint>
#include <culvert/core/detail/platform.hpp>

#include <atomic>
#include <cstddef>

namespace culvert::inline CULVERT_DETAIL_RELEASE {
class Error;
}

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

class Block;
class Lane;
class OpenCapture;
class Watcher;
struct Context;
struct Driver;
struct OpenRound;

/// Later layers keep their state in parts, so that this header need not know their types.
enum class Part : unsigned char {
  error_category,
  contexts,
  parked,
  lanes,
  captures,
  memory,
  caches,
  staging,
  flags,
  kernels,
  scopes,
  tracking,
  addresses,
  anchors,
  host_order,
  partitions,
  green_graphs,
  graph_links,
  completions,
  count
};

/// Objects that are made on first use and never destroyed. A part's type names its `part`.
class Parts {
 public:
  template <class T>
  CULVERT_DETAIL_LOCAL T& get() {
    T* const existing = find<T>();
    return existing != nullptr ? *existing : make<T>();
  }

  template <class T>
  [[nodiscard]] T* find() const noexcept {
    return static_cast<T*>(
        slots_[static_cast<std::size_t>(T::part)].load(std::memory_order_acquire));
  }

 private:
  template <class T>
  CULVERT_DETAIL_LOCAL CULVERT_DETAIL_OUT_OF_LINE T& make() {
    pin_this_library();
    auto* made = new T;
    void* first = nullptr;
    if (slots_[static_cast<std::size_t>(T::part)].compare_exchange_strong(first, made))
      return *made;
    delete made;
    return *static_cast<T*>(first);
  }

  std::atomic<void*> slots_[static_cast<std::size_t>(Part::count)]{};
};

struct Thread {
  bool in_callback = false;
  bool relaxed = false;     ///< The capture mode is already switched.
  bool sweeping = false;    ///< Keeps sweeps from nesting.
  bool postponing = false;  ///< It holds a lock under which nothing may be released.
  bool collecting = false;
  bool in_capture = false;  ///< It is allocating for a stream that is being captured.
  bool drained = false;     ///< It is exiting, and has waited for its per-thread stream.
  unsigned char calls = 0;
  unsigned char reader = 0;        ///< Which count it raises to look an address up, from 1.
  unsigned long long capture = 0;  ///< The capture that this thread began last and has not ended.
  OpenCapture* open_captures = nullptr;
  OpenRound* round = nullptr;  ///< The innermost round whose body it is running.
  std::uint64_t ticket = 0;    ///< Of the deferred release that it is making.
  std::uint64_t serial = 0;    ///< The next of those that it has reserved.
  const Lane* visiting = nullptr;
  const Context* banning = nullptr;
  // For `ContextHold`:
  std::uint64_t identity = 0;
  std::uint64_t newest_hold = 0;
  unsigned holds = 0;
  void* context_outside_holds = nullptr;
};

struct Process {
  Thread& (*thread)() noexcept = nullptr;  ///< The calling thread's.
  /// Finishes deferred releases once a device is idle. Null until one has been deferred.
  std::atomic<void (*)() noexcept> finish_releases{nullptr};
  std::atomic<Driver*> driver{nullptr};
  /// Puts what the driver has logged about a call that gave `status` into a buffer, as a C string.
  /// Null until the driver is loaded.
  std::atomic<void (*)(int status, char* cause, std::size_t size) noexcept> read_driver_log{
      nullptr};
  std::atomic<Watcher*> watcher{nullptr};       ///< Null while it is off.
  std::atomic<Watcher*> made_watcher{nullptr};  ///< The same one, for good.
  std::atomic<bool> exiting{false};
  std::atomic<void (*)(const Error&)> error_handler{nullptr};
  std::atomic<Block*> newly_parked{nullptr};  ///< A lock-free stack, for callbacks to push on.
  std::atomic<Block*> buried{nullptr};
  std::atomic<std::size_t> parked{0};        ///< Blocks whose release has not finished.
  std::atomic<std::size_t> user_objects{0};  ///< CUDA user objects that hold a block.
  std::atomic<bool> has_host_work{false};    ///< Some stream may be behind a callback.
  Parts parts{};
  alignas(64) std::atomic<std::uint64_t> serials{0};  ///< Apart from what launches read.
};

CULVERT_DETAIL_LOCAL Process& process() noexcept;
CULVERT_DETAIL_LOCAL Thread& this_thread() noexcept;

// What those two have found for this library. A launch reads them in line; all else calls the
// functions, which compiles faster.
CULVERT_DETAIL_LOCAL inline constinit std::atomic<Process*> known_process{nullptr};
CULVERT_DETAIL_LOCAL inline constinit thread_local Thread* known_thread = nullptr;

CULVERT_DETAIL_LOCAL CULVERT_DETAIL_HOT Process& hot_process() noexcept {
  Process* const known = known_process.load(std::memory_order_acquire);
  return known != nullptr ? *known : process();
}
CULVERT_DETAIL_LOCAL CULVERT_DETAIL_HOT Thread& hot_thread() noexcept {
  return known_thread != nullptr ? *known_thread : this_thread();
}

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

/// Gives a variable, such as one of `Thread`'s, a value until the end of the scope.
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

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/process.ipp>
#endif

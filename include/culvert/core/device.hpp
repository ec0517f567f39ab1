#pragma once

#include <culvert/core/detail/context.hpp>
#include <culvert/core/detail/internals.hpp>
#include <culvert/core/version_number.hpp>

#include <cstddef>
#include <string>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// A device's memory, in bytes.
struct MemoryInfo {
  std::size_t free = 0;   ///< Not counting what pools keep for reuse.
  std::size_t total = 0;  ///< All of it.
};

/// The stream priorities of a device. Higher priorities have lower numbers.
struct PriorityRange {
  int lowest = 0;   ///< The default.
  int highest = 0;  ///< Negative where priorities are supported.
};

/// The limits that matter for a launch.
struct DeviceLimits {
  dim3 max_grid;                                     ///< Blocks along each axis.
  dim3 max_block;                                    ///< Threads along each axis.
  int max_threads_per_block = 0;                     ///< Over all axes.
  int max_threads_per_multiprocessor = 0;            ///< Resident at once.
  int max_registers_per_block = 0;                   ///< Of 32 bits each.
  int multiprocessors = 0;                           ///< Streaming multiprocessors.
  int warp_size = 0;                                 ///< Threads per warp.
  std::size_t shared_memory_per_block = 0;           ///< Bytes, without opting in.
  std::size_t max_shared_memory_per_block = 0;       ///< Bytes; `launch` opts in for you.
  std::size_t shared_memory_per_multiprocessor = 0;  ///< Bytes.
};

/// A GPU, by its ordinal. A plain value: its calls work whichever device is current, and leave
/// that as it was.
class Device {
 public:
  /// Names a device. The first call on it says if there is none.
  constexpr explicit Device(int ordinal) noexcept : ordinal_(ordinal) {}

  /// At least one: without a driver or a GPU the error says which is missing.
  static Result<int> count(Location where = Location::current());

  /// The calling thread's device, as `cudaGetDevice` gives it.
  static Result<Device> current(Location where = Location::current());

  /// The ordinal.
  [[nodiscard]] constexpr int native() const noexcept { return ordinal_; }

  /// Like `cudaSetDevice`. See also `DeviceGuard`.
  Result<void> make_current(Location where = Location::current()) const;

  /// Blocks until all work on the device is done, then finishes the deferred releases.
  /// Refused while any thread has a `Capture` open on it. Like CUDA, it misses a graph that a raw
  /// call launched in a green context.
  ///
  /// It waits up to 10 seconds for a capture that another thread's `Replay` is making. Like
  /// `cudaDeviceSynchronize`, it ruins a capture that raw calls began, and can then crash the
  /// driver.
  Result<void> synchronize(Location where = Location::current()) const;

  /// Such as "NVIDIA H200".
  Result<std::string> name(Location where = Location::current()) const;

  /// Any of `cudaDeviceGetAttribute`'s.
  Result<int> attribute(cudaDeviceAttr which, Location where = Location::current()) const;

  /// Such as 9.0.
  Result<VersionNumber> compute_capability(Location where = Location::current()) const;

  /// Asks the driver each time.
  Result<DeviceLimits> limits(Location where = Location::current()) const;

  /// Free and total memory. Safe in a capture.
  Result<MemoryInfo> memory(Location where = Location::current()) const;

  /// For streams and launches.
  Result<PriorityRange> priority_range(Location where = Location::current()) const;

  /// Compares the ordinals.
  friend bool operator==(Device, Device) = default;

 private:
  friend std::string culvert_describe(Device device);

  template <class Calls>
  Result<void> in_context(const detail::Call& call, Calls&& calls) const {
    CULVERT_DETAIL_ASSIGN(const detail::Context* context, detail::context_on(ordinal_, call));
    return call(detail::run_in(*context, calls));
  }

  int ordinal_;
};

/// Makes a device current for a scope, for raw CUDA calls. Destroy it on the thread that made it.
class DeviceGuard {
 public:
  /// The destructor restores the thread's context, even where it had none.
  static Result<DeviceGuard> enter(Device device, Location where = Location::current());

  /// Takes over the duty to restore.
  DeviceGuard(DeviceGuard&& other) noexcept
      : device_(other.device_),
        outer_(other.outer_),
        active_(std::exchange(other.active_, false)) {}
  DeviceGuard& operator=(DeviceGuard&&) = delete;
  ~DeviceGuard();

 private:
  friend std::string culvert_describe(const DeviceGuard& guard);
  DeviceGuard(Device device, CUcontext outer) noexcept : device_(device), outer_(outer) {}

  Device device_;
  CUcontext outer_;
  bool active_ = true;
};

class DeviceChoice;

namespace detail {
Result<Context*> chosen_context(DeviceChoice choice, const Call& call);
/// Like `chosen_context`, but prefers the current context if that is on the chosen device.
Result<Context*> any_context(DeviceChoice choice, const Call& call);
/// False for the default, which stands for the current device.
constexpr bool is_chosen(DeviceChoice choice) noexcept;
}  // namespace detail

/// Where an option lets you name a device: a `Device`, a `Partition` of one, or by default the
/// calling thread's device.
class DeviceChoice {
 public:
  /// The device that is current at the call.
  DeviceChoice() = default;
  /// That device.
  constexpr DeviceChoice(Device device) noexcept : device_(device), chosen_(true) {}

 private:
  friend Result<detail::Context*> detail::chosen_context(DeviceChoice choice,
                                                         const detail::Call& call);
  friend Result<detail::Context*> detail::any_context(DeviceChoice choice,
                                                      const detail::Call& call);
  friend constexpr bool detail::is_chosen(DeviceChoice choice) noexcept;
  friend std::string culvert_describe(DeviceChoice choice);
  friend struct detail::Internals;

  explicit DeviceChoice(detail::Context* context) noexcept
      : device_(context->device), chosen_(true), context_(context) {}

  Device device_{0};
  bool chosen_ = false;
  detail::Context* context_ = nullptr;  ///< Set if one context of the device is meant.
};
/// @cond
constexpr bool detail::is_chosen(DeviceChoice choice) noexcept { return choice.chosen_; }
std::string culvert_describe(MemoryInfo info);
std::string culvert_describe(PriorityRange range);
std::string culvert_describe(const DeviceLimits& limits);
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/device.ipp>
#endif

#pragma once

#include <culvert/core/detail/sweep.hpp>
#include <culvert/core/version_number.hpp>

#include <cstddef>
#include <string>

namespace culvert {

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
  static Result<int> count(Location where = Location::current()) {
    const detail::Call call{"Device::count", where};
    int devices = 0;
    CULVERT_TRY(detail::load_driver(call));
    CULVERT_TRY(call(detail::driver().DeviceGetCount(&devices)));
    return devices;
  }

  /// The calling thread's device, as `cudaGetDevice` gives it.
  static Result<Device> current(Location where = Location::current()) {
    CULVERT_ASSIGN(const int ordinal, detail::current_device({"Device::current", where}));
    return Device{ordinal};
  }

  /// The ordinal.
  [[nodiscard]] constexpr int native() const noexcept { return ordinal_; }

  /// Like `cudaSetDevice`. See also `DeviceGuard`.
  Result<void> make_current(Location where = Location::current()) const {
    const detail::Call call{"Device::make_current", where};
    CULVERT_TRY(detail::check_ordinal(ordinal_, call));
    const detail::RelaxedScope relaxed;
    return check(cudaSetDevice(ordinal_), call.operation, where);
  }

  /// Blocks until all work on the device is done, then finishes the deferred releases.
  /// Refused while any thread has a `Capture` open on it.
  Result<void> synchronize(Location where = Location::current()) const {
    const detail::Call call{"Device::synchronize", where};
    CULVERT_ASSIGN(const detail::Context* context, detail::primary_context(ordinal_, call));
    if (context->captures != 0) {
      return call.refused_in_capture("it would invalidate every capture on this device");
    }
    const CUresult status = run_in(*context, [] { return detail::driver().CtxSynchronize(); });
    detail::sweep(detail::Sweep::everything);
    return call(status);
  }

  /// Such as "NVIDIA H200".
  Result<std::string> name(Location where = Location::current()) const {
    const detail::Call call{"Device::name", where};
    char buffer[256]{};
    CULVERT_TRY(detail::check_ordinal(ordinal_, call));
    CULVERT_TRY(call(detail::driver().DeviceGetName(buffer, sizeof buffer, ordinal_)));
    return std::string{buffer};
  }

  /// Any of `cudaDeviceGetAttribute`'s.
  Result<int> attribute(cudaDeviceAttr which, Location where = Location::current()) const {
    const detail::Call call{"Device::attribute", where};
    int value = 0;
    CULVERT_TRY(detail::check_ordinal(ordinal_, call));
    const CUresult status = detail::driver().DeviceGetAttribute(
        &value, static_cast<CUdevice_attribute>(which), ordinal_);
    if (status == CUDA_ERROR_INVALID_VALUE) {
      return call.invalid({"this driver knows no attribute ", static_cast<int>(which)});
    }
    CULVERT_TRY(call(status));
    return value;
  }

  /// Such as 9.0.
  Result<VersionNumber> compute_capability(Location where = Location::current()) const {
    VersionNumber version;
    CULVERT_ASSIGN(version.major, attribute(cudaDevAttrComputeCapabilityMajor, where));
    CULVERT_ASSIGN(version.minor, attribute(cudaDevAttrComputeCapabilityMinor, where));
    return version;
  }

  /// Asks the driver each time.
  Result<DeviceLimits> limits(Location where = Location::current()) const {
    DeviceLimits all;
    Result<void> outcome;
    const auto read = [&]<class T>(T& field, cudaDeviceAttr which) {
      const Result<int> value = attribute(which, where);
      if (!value) outcome = value.error();
      field = static_cast<T>(value ? *value : 0);
    };
    read(all.max_grid.x, cudaDevAttrMaxGridDimX);
    read(all.max_grid.y, cudaDevAttrMaxGridDimY);
    read(all.max_grid.z, cudaDevAttrMaxGridDimZ);
    read(all.max_block.x, cudaDevAttrMaxBlockDimX);
    read(all.max_block.y, cudaDevAttrMaxBlockDimY);
    read(all.max_block.z, cudaDevAttrMaxBlockDimZ);
    read(all.max_threads_per_block, cudaDevAttrMaxThreadsPerBlock);
    read(all.max_threads_per_multiprocessor, cudaDevAttrMaxThreadsPerMultiProcessor);
    read(all.max_registers_per_block, cudaDevAttrMaxRegistersPerBlock);
    read(all.multiprocessors, cudaDevAttrMultiProcessorCount);
    read(all.warp_size, cudaDevAttrWarpSize);
    read(all.shared_memory_per_block, cudaDevAttrMaxSharedMemoryPerBlock);
    read(all.max_shared_memory_per_block, cudaDevAttrMaxSharedMemoryPerBlockOptin);
    read(all.shared_memory_per_multiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    CULVERT_TRY(outcome);
    return all;
  }

  /// Free and total memory. Safe in a capture.
  Result<MemoryInfo> memory(Location where = Location::current()) const {
    MemoryInfo info;
    CULVERT_TRY(in_context({"Device::memory", where},
                           [&] { return detail::driver().MemGetInfo(&info.free, &info.total); }));
    return info;
  }

  /// For streams and launches.
  Result<PriorityRange> priority_range(Location where = Location::current()) const {
    PriorityRange range;
    CULVERT_TRY(in_context({"Device::priority_range", where}, [&] {
      return detail::driver().CtxGetStreamPriorityRange(&range.lowest, &range.highest);
    }));
    return range;
  }

  /// Compares the ordinals.
  friend bool operator==(Device, Device) = default;

 private:
  friend std::string culvert_describe(Device device) {
    return detail::text({"Device(", device.ordinal_, ")"});
  }

  template <class Calls>
  Result<void> in_context(const detail::Call& call, Calls&& calls) const {
    CULVERT_ASSIGN(const detail::Context* context, detail::primary_context(ordinal_, call));
    return call(run_in(*context, calls));
  }

  int ordinal_;
};

/// Makes a device current for a scope, for raw CUDA calls. Destroy it on the thread that made it.
class DeviceGuard {
 public:
  /// The destructor restores the thread's context, even where it had none.
  static Result<DeviceGuard> enter(Device device, Location where = Location::current()) {
    const detail::Call call{"DeviceGuard::enter", where};
    CULVERT_ASSIGN(const detail::Context* context, detail::primary_context(device.native(), call));
    CUcontext outer = nullptr;
    CULVERT_TRY(call(detail::get_current_context(outer)));
    CULVERT_TRY(call(detail::driver().CtxSetCurrent(context->handle)));
    return DeviceGuard{device, outer};
  }

  /// Takes over the duty to restore.
  DeviceGuard(DeviceGuard&& other) noexcept
      : device_(other.device_),
        outer_(other.outer_),
        active_(std::exchange(other.active_, false)) {}
  DeviceGuard& operator=(DeviceGuard&&) = delete;
  ~DeviceGuard() {
    if (active_ && !detail::process().exiting) {
      detail::report_release(detail::driver().CtxSetCurrent(outer_), "restoring the device");
    }
  }

 private:
  friend std::string culvert_describe(const DeviceGuard& guard) {
    return detail::text({"DeviceGuard(device ", guard.device_.native(), ")"});
  }
  DeviceGuard(Device device, CUcontext outer) noexcept : device_(device), outer_(outer) {}

  Device device_;
  CUcontext outer_;
  bool active_ = true;
};

class DeviceChoice;

namespace detail {
inline Result<Context*> chosen_context(DeviceChoice choice, const Call& call);
}

/// Where an option lets you name a device: a `Device`, or by default the calling thread's.
class DeviceChoice {
 public:
  /// The device that is current at the call.
  DeviceChoice() = default;
  /// That device.
  constexpr DeviceChoice(Device device) noexcept : device_(device), chosen_(true) {}

 private:
  friend Result<detail::Context*> detail::chosen_context(DeviceChoice choice,
                                                         const detail::Call& call);
  friend std::string culvert_describe(DeviceChoice choice) {
    return choice.chosen_ ? to_string(choice.device_) : "the current device";
  }

  Device device_{0};
  bool chosen_ = false;
};

/// @cond
inline Result<detail::Context*> detail::chosen_context(DeviceChoice choice, const Call& call) {
  return choice.chosen_ ? primary_context(choice.device_.native(), call) : current_context(call);
}

inline std::string culvert_describe(MemoryInfo info) {
  return detail::text({info.free, " of ", info.total, " bytes free"});
}
inline std::string culvert_describe(PriorityRange range) {
  return detail::text({"priorities ", range.lowest, " (lowest) to ", range.highest, " (highest)"});
}
inline std::string culvert_describe(const DeviceLimits& limits) {
  return detail::text({limits.multiprocessors, " multiprocessors; per block ",
                       limits.max_threads_per_block, " threads, ", limits.max_registers_per_block,
                       " registers and ", limits.max_shared_memory_per_block, " shared bytes"});
}
/// @endcond

}  // namespace culvert

#pragma once

/// @file
/// The list of devices, their UUIDs, and the settings that CUDA keeps for each. Not part of
/// `culvert.hpp`.

#include <culvert/core/device.hpp>

#include <array>
#include <cstddef>
#include <string>
#include <vector>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Every device that this process sees, in the order of their ordinals. Creates no context.
Result<std::vector<Device>> all_devices(Location where = Location::current());

/// Names a GPU, or a MIG instance, in every process, whatever `CUDA_VISIBLE_DEVICES` says. It
/// prints as `nvidia-smi -L` shows a GPU's.
struct DeviceUuid {
  std::array<std::byte, 16> bytes{};  ///< As CUDA gives them.

  /// Compares the bytes.
  friend auto operator<=>(const DeviceUuid&, const DeviceUuid&) = default;
};

/// Creates no context.
Result<DeviceUuid> device_uuid(Device device, Location where = Location::current());

/// One of `cudaDeviceGetLimit`'s, such as `cudaLimitMallocHeapSize`. Safe in a capture. The
/// hardware's fixed ones are in `Device::limits`.
Result<std::size_t> device_limit(Device device, cudaLimit which,
                                 Location where = Location::current());

/// Like `cudaDeviceSetLimit`, which may round `value`, and may wait for running kernels. Refused
/// while any thread has a `Capture` open on the device.
Result<void> set_device_limit(Device device, cudaLimit which, std::size_t value,
                              Location where = Location::current());

/// What a thread does while it waits for the GPU.
enum class Scheduling : unsigned char {
  automatic = CU_CTX_SCHED_AUTO,       ///< `spin` if there are cores enough, else `yield`.
  spin = CU_CTX_SCHED_SPIN,            ///< Wakes soonest, and keeps a core busy.
  yield = CU_CTX_SCHED_YIELD,          ///< Spins, but lets other threads run.
  sleep = CU_CTX_SCHED_BLOCKING_SYNC,  ///< Uses no CPU, and wakes later.
};

/// What `cudaSetDeviceFlags` sets.
struct DeviceFlags {
  Scheduling scheduling = Scheduling::automatic;  ///< For all of the process's threads.
  bool synchronous_copies = false;  ///< Raw copies and fills without a stream wait for their end.

  /// Compares all flags.
  friend bool operator==(const DeviceFlags&, const DeviceFlags&) = default;
};

/// Safe in a capture.
Result<DeviceFlags> device_flags(Device device, Location where = Location::current());

/// Takes effect at once, even on a device that is in use.
Result<void> set_device_flags(Device device, DeviceFlags flags,
                              Location where = Location::current());

/// @cond
std::string culvert_describe(const DeviceUuid& uuid);
std::string culvert_describe(Scheduling scheduling);
std::string culvert_describe(DeviceFlags flags);
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/device_info.ipp>
#endif

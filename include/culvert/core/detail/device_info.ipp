#pragma once

#include <culvert/core/device_info.hpp>

#include <cstring>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<std::vector<Device>> all_devices(Location where) {
  CULVERT_DETAIL_ASSIGN(const int count, Device::count(where));
  std::vector<Device> devices;
  devices.reserve(static_cast<std::size_t>(count));
  for (int ordinal = 0; ordinal < count; ++ordinal) devices.emplace_back(ordinal);
  return devices;
}

CULVERT_DETAIL_BODY Result<DeviceUuid> device_uuid(Device device, Location where) {
  const detail::Call call{"device_uuid", where};
  CUuuid raw{};
  CULVERT_DETAIL_TRY(detail::check_ordinal(device.native(), call));
  CULVERT_DETAIL_TRY(call(detail::driver().DeviceGetUuid(&raw, device.native())));
  DeviceUuid uuid;
  std::memcpy(uuid.bytes.data(), raw.bytes, sizeof raw.bytes);
  return uuid;
}

CULVERT_DETAIL_BODY Result<std::size_t> device_limit(Device device, cudaLimit which,
                                                     Location where) {
  const detail::Call call{"device_limit", where};
  CULVERT_DETAIL_ASSIGN(const detail::Context* const context,
                        detail::context_on(device.native(), call));
  std::size_t value = 0;
  const CUresult status = detail::run_in(
      *context, [&] { return detail::driver().CtxGetLimit(&value, static_cast<CUlimit>(which)); });
  if (status == CUDA_ERROR_UNSUPPORTED_LIMIT || status == CUDA_ERROR_INVALID_VALUE) {
    return call.fail(cudaErrorUnsupportedLimit,
                     {"device ", device.native(), " has no limit ", static_cast<int>(which)});
  }
  CULVERT_DETAIL_TRY(call(status));
  return value;
}

CULVERT_DETAIL_BODY Result<void> set_device_limit(Device device, cudaLimit which, std::size_t value,
                                                  Location where) {
  const detail::Call call{"set_device_limit", where};
  CULVERT_DETAIL_ASSIGN(const std::size_t before, device_limit(device, which, where));
  CULVERT_DETAIL_ASSIGN(detail::Context* const context, detail::context_on(device.native(), call));
  const detail::CaptureBan ban{*context, detail::CaptureBan::for_user};
  if (!ban) return call.refused_in_capture("it may synchronize the whole device");
  const CUresult status = detail::run_in(
      *context, [&] { return detail::driver().CtxSetLimit(static_cast<CUlimit>(which), value); });
  if (status != CUDA_ERROR_INVALID_VALUE) return call(status);
  return call.invalid({"CUDA refuses to change limit ", static_cast<int>(which), " from ", before,
                       " to ", value,
                       ": that is out of range, or a kernel that needs the limit has already run"});
}

CULVERT_DETAIL_BODY Result<DeviceFlags> device_flags(Device device, Location where) {
  const detail::Call call{"device_flags", where};
  CULVERT_DETAIL_ASSIGN(const detail::Context* const context,
                        detail::context_on(device.native(), call));
  unsigned flags = 0;
  CULVERT_DETAIL_TRY(
      call(detail::run_in(*context, [&] { return detail::driver().CtxGetFlags(&flags); })));
  return DeviceFlags{static_cast<Scheduling>(flags & CU_CTX_SCHED_MASK),
                     (flags & CU_CTX_SYNC_MEMOPS) != 0};
}

CULVERT_DETAIL_BODY Result<void> set_device_flags(Device device, DeviceFlags flags,
                                                  Location where) {
  const detail::Call call{"set_device_flags", where};
  const auto scheduling = static_cast<unsigned>(flags.scheduling);
  if (scheduling > CU_CTX_SCHED_YIELD && scheduling != CU_CTX_SCHED_BLOCKING_SYNC)
    return call.invalid({scheduling, " is no Scheduling"});
  CULVERT_DETAIL_ASSIGN(const detail::Context* const context,
                        detail::context_on(device.native(), call));
  return call(detail::run_in(*context, [&] {
    unsigned others = 0;
    if (const CUresult status = detail::driver().CtxGetFlags(&others)) return status;
    // Mapping is always on, and cannot be asked for here.
    others &= ~(unsigned{CU_CTX_SCHED_MASK} | CU_CTX_SYNC_MEMOPS | CU_CTX_MAP_HOST);
    return detail::driver().CtxSetFlags(
        others | scheduling | (flags.synchronous_copies ? unsigned{CU_CTX_SYNC_MEMOPS} : 0U));
  }));
}

CULVERT_DETAIL_BODY std::string culvert_describe(const DeviceUuid& uuid) {
  constexpr const char* digits = "0123456789abcdef";
  std::string text = "GPU";
  for (std::size_t i = 0; i < uuid.bytes.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += digits[std::to_integer<unsigned>(uuid.bytes[i]) / 16];
    text += digits[std::to_integer<unsigned>(uuid.bytes[i]) % 16];
  }
  return text;
}

CULVERT_DETAIL_BODY std::string culvert_describe(Scheduling scheduling) {
  switch (scheduling) {
    case Scheduling::spin: return "spin";
    case Scheduling::yield: return "yield";
    case Scheduling::sleep: return "sleep";
    default: return "automatic";
  }
}

CULVERT_DETAIL_BODY std::string culvert_describe(DeviceFlags flags) {
  return detail::text({"DeviceFlags(", to_string(flags.scheduling),
                       flags.synchronous_copies ? ", synchronous copies)" : ")"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

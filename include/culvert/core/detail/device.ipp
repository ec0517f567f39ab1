#pragma once

#include <culvert/core/detail/hooks.hpp>
#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/core/device.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<int> Device::count(Location where) {
  const detail::Call call{"Device::count", where};
  int devices = 0;
  CULVERT_DETAIL_TRY(detail::load_driver(call));
  CULVERT_DETAIL_TRY(call(detail::driver().DeviceGetCount(&devices)));
  return devices;
}

CULVERT_DETAIL_BODY Result<Device> Device::current(Location where) {
  CULVERT_DETAIL_ASSIGN(const int ordinal, detail::current_device({"Device::current", where}));
  return Device{ordinal};
}

CULVERT_DETAIL_BODY Result<void> Device::make_current(Location where) const {
  const detail::Call call{"Device::make_current", where};
  CULVERT_DETAIL_TRY(detail::check_ordinal(ordinal_, call));
  // The runtime would make the context active unprepared.
  if (detail::hooks().prepare_context.load() != nullptr)
    CULVERT_DETAIL_TRY(detail::primary_context(ordinal_, call));
  const detail::RelaxedScope relaxed;
  const detail::RawCallListener::Pause pause;
  return culvert::check(cudaSetDevice(ordinal_), call.operation, where);
}

namespace detail {

/// Waits for the work that the current context has now. A call that reaches all streams crashes the
/// driver beside the beginning or the end of a capture, so it is made under a ban. Recording an
/// event lets the ban end before the wait, so that other threads can capture meanwhile.
inline Result<void> await_context(Context& context, const Call& call) {
  const Driver& api = driver();
  CUevent all_work = nullptr;
  CULVERT_DETAIL_TRY(call(api.EventCreate(&all_work, CU_EVENT_DISABLE_TIMING)));
  const ScopeExit destroy{[&] { api.EventDestroy(all_work); }};
  {
    const CaptureBan ban{context, CaptureBan::for_user};
    if (!ban) return call.refused_in_capture("it would invalidate every capture on this device");
    const CUresult status = api.CtxRecordEvent(context.handle, all_work);
    const bool is_missing = to_runtime(status) == cudaErrorCallRequiresNewerDriver;
    CULVERT_DETAIL_TRY(call(is_missing ? api.CtxSynchronize() : status));
  }
  if (const auto extend = hooks().extend_device_wait.load()) extend(context);
  return call(api.EventSynchronize(all_work));
}

}  // namespace detail

CULVERT_DETAIL_BODY Result<void> Device::synchronize(Location where) const {
  const detail::Call call{"Device::synchronize", where};
  if (const auto enqueue = detail::hooks().enqueue_notes.load()) enqueue();
  if (const auto await = detail::hooks().await_notes.load()) await(ordinal_);
  CULVERT_DETAIL_ASSIGN(detail::Context* const context, detail::context_on(ordinal_, call));
  detail::ContextScope scope;
  CULVERT_DETAIL_TRY(call(scope.enter(context->handle)));
  const detail::RelaxedScope relaxed;
  const auto wait = [&] { return detail::await_context(*context, call); };
  const auto around = detail::hooks().around_device_wait.load();
  return around != nullptr ? around(*context, call, wait) : wait();
}

CULVERT_DETAIL_BODY Result<std::string> Device::name(Location where) const {
  const detail::Call call{"Device::name", where};
  char buffer[256]{};
  CULVERT_DETAIL_TRY(detail::check_ordinal(ordinal_, call));
  CULVERT_DETAIL_TRY(call(detail::driver().DeviceGetName(buffer, sizeof buffer, ordinal_)));
  return std::string{buffer};
}

CULVERT_DETAIL_BODY Result<int> Device::attribute(cudaDeviceAttr which, Location where) const {
  const detail::Call call{"Device::attribute", where};
  int value = 0;
  CULVERT_DETAIL_TRY(detail::check_ordinal(ordinal_, call));
  const CUresult status =
      detail::driver().DeviceGetAttribute(&value, static_cast<CUdevice_attribute>(which), ordinal_);
  if (status == CUDA_ERROR_INVALID_VALUE) {
    return call.invalid({"this driver knows no attribute ", static_cast<int>(which)});
  }
  CULVERT_DETAIL_TRY(call(status));
  return value;
}

CULVERT_DETAIL_BODY Result<VersionNumber> Device::compute_capability(Location where) const {
  VersionNumber version;
  CULVERT_DETAIL_ASSIGN(version.major, attribute(cudaDevAttrComputeCapabilityMajor, where));
  CULVERT_DETAIL_ASSIGN(version.minor, attribute(cudaDevAttrComputeCapabilityMinor, where));
  return version;
}

CULVERT_DETAIL_BODY Result<DeviceLimits> Device::limits(Location where) const {
  constexpr cudaDeviceAttr questions[] = {cudaDevAttrMaxGridDimX,
                                          cudaDevAttrMaxGridDimY,
                                          cudaDevAttrMaxGridDimZ,
                                          cudaDevAttrMaxBlockDimX,
                                          cudaDevAttrMaxBlockDimY,
                                          cudaDevAttrMaxBlockDimZ,
                                          cudaDevAttrMaxThreadsPerBlock,
                                          cudaDevAttrMaxThreadsPerMultiProcessor,
                                          cudaDevAttrMaxRegistersPerBlock,
                                          cudaDevAttrMultiProcessorCount,
                                          cudaDevAttrWarpSize,
                                          cudaDevAttrMaxSharedMemoryPerBlock,
                                          cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                          cudaDevAttrMaxSharedMemoryPerMultiprocessor};
  int answers[std::size(questions)]{};
  for (std::size_t i = 0; i < std::size(questions); ++i) {
    CULVERT_DETAIL_ASSIGN(answers[i], attribute(questions[i], where));
  }
  // In the order of the questions.
  const int* next = answers;
  const auto size = [&next] { return static_cast<unsigned>(*next++); };
  return DeviceLimits{.max_grid = {size(), size(), size()},
                      .max_block = {size(), size(), size()},
                      .max_threads_per_block = *next++,
                      .max_threads_per_multiprocessor = *next++,
                      .max_registers_per_block = *next++,
                      .multiprocessors = *next++,
                      .warp_size = *next++,
                      .shared_memory_per_block = size(),
                      .max_shared_memory_per_block = size(),
                      .shared_memory_per_multiprocessor = size()};
}

CULVERT_DETAIL_BODY Result<MemoryInfo> Device::memory(Location where) const {
  MemoryInfo info;
  CULVERT_DETAIL_TRY(in_context({"Device::memory", where}, [&] {
    return detail::driver().MemGetInfo(&info.free, &info.total);
  }));
  return info;
}

CULVERT_DETAIL_BODY Result<PriorityRange> Device::priority_range(Location where) const {
  PriorityRange range;
  CULVERT_DETAIL_TRY(in_context({"Device::priority_range", where}, [&] {
    return detail::driver().CtxGetStreamPriorityRange(&range.lowest, &range.highest);
  }));
  return range;
}

CULVERT_DETAIL_BODY std::string culvert_describe(Device device) {
  return detail::text({"Device(", device.ordinal_, ")"});
}

CULVERT_DETAIL_BODY Result<DeviceGuard> DeviceGuard::enter(Device device, Location where) {
  const detail::Call call{"DeviceGuard::enter", where};
  CULVERT_DETAIL_ASSIGN(const detail::Context* context,
                        detail::primary_context(device.native(), call));
  const detail::RawCallListener::Pause pause;
  CUcontext outer = nullptr;
  CULVERT_DETAIL_TRY(call(detail::get_current_context(outer)));
  if (outer != context->handle && context->has_peers) {
    // The listener may be deaf with this context, and would learn that only behind the next note.
    detail::RawCallListener::own().turn_deaf();
    if (const auto enqueue = detail::hooks().enqueue_notes.load()) enqueue();
  }
  CULVERT_DETAIL_TRY(call(detail::driver().CtxSetCurrent(context->handle)));
  return DeviceGuard{device, outer};
}

CULVERT_DETAIL_BODY DeviceGuard::~DeviceGuard() {
  if (active_ && !detail::process().exiting) {
    const detail::RawCallListener::Pause pause;
    detail::report_release(detail::driver().CtxSetCurrent(outer_), "restoring the device");
  }
}

CULVERT_DETAIL_BODY std::string culvert_describe(const DeviceGuard& guard) {
  return detail::text({"DeviceGuard(device ", guard.device_.native(), ")"});
}

CULVERT_DETAIL_BODY std::string culvert_describe(DeviceChoice choice) {
  if (choice.context_ != nullptr && choice.context_->parent != nullptr)
    return "a partition of " + to_string(choice.device_);
  return choice.chosen_ ? to_string(choice.device_) : "the current device";
}

CULVERT_DETAIL_BODY Result<detail::Context*> detail::chosen_context(DeviceChoice choice,
                                                                    const Call& call) {
  if (choice.context_ != nullptr) {
    CULVERT_DETAIL_TRY(load_driver(call));
    CULVERT_DETAIL_TRY(call(choice.context_->status()));
    return choice.context_;
  }
  return choice.chosen_ ? primary_context(choice.device_.native(), call) : current_context(call);
}

CULVERT_DETAIL_BODY Result<detail::Context*> detail::any_context(DeviceChoice choice,
                                                                 const Call& call) {
  if (choice.context_ != nullptr) return chosen_context(choice, call);
  return choice.chosen_ ? context_on(choice.device_.native(), call) : current_context(call);
}

CULVERT_DETAIL_BODY std::string culvert_describe(MemoryInfo info) {
  return detail::text({info.free, " of ", info.total, " bytes free"});
}

CULVERT_DETAIL_BODY std::string culvert_describe(PriorityRange range) {
  return detail::text({"priorities ", range.lowest, " (lowest) to ", range.highest, " (highest)"});
}

CULVERT_DETAIL_BODY std::string culvert_describe(const DeviceLimits& limits) {
  return detail::text({limits.multiprocessors, " multiprocessors; per block ",
                       limits.max_threads_per_block, " threads, ", limits.max_registers_per_block,
                       " registers and ", limits.max_shared_memory_per_block, " shared bytes"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

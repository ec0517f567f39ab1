// Devices and their contexts.

#include "simulator/machine.hpp"
#include "simulator/simulator.hpp"

#include <cstdio>

namespace simulator {

Context& current_context() {
  if (this_thread().context == nullptr) refuse(CUDA_ERROR_INVALID_CONTEXT);
  return *this_thread().context;
}

Context& context_of(CUcontext handle) {
  for (Context& context : machine().contexts) {
    if (reinterpret_cast<CUcontext>(&context) == handle) return context;
  }
  violation("use of an unknown context");
}

CUcontext create_context(int device) {
  const DriverCall call{"create_context"};
  auto& all = machine().contexts;
  return reinterpret_cast<CUcontext>(&all.emplace_back(Context{all.size() + 1, device}));
}

namespace {

Context& primary_of(CUdevice device) {
  if (device < 0 || device >= profile().devices) refuse(CUDA_ERROR_INVALID_DEVICE);
  return machine().contexts[static_cast<std::size_t>(device)];
}

SIMULATE(Init, unsigned /*flags*/) {}

SIMULATE(DeviceGetCount, int* count) { *count = profile().devices; }

SIMULATE(DeviceGetName, char* name, int size, CUdevice device) {
  std::snprintf(name, static_cast<std::size_t>(size), "Simulated GPU %d", device);
}

int attribute(int which) {
  constexpr int host_numa_pools = 142;  // Known since CUDA 12.9.
  switch (which) {
    case host_numa_pools:
      if (profile().driver_version < 12090) refuse(CUDA_ERROR_INVALID_VALUE);
      return profile().host_pools != HostPools::absent ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return profile().is_integrated ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
      return profile().has_concurrent_managed_access ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
      return profile().uses_host_address ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 0x7FFFFFFF;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return 65536;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 16;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 48 * 1024;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID: return 0;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return 1;
    default: violation("attribute " + std::to_string(which) + " is not simulated");
  }
}

SIMULATE(DeviceGetAttribute, int* value, CUdevice_attribute which, CUdevice /*device*/) {
  *value = attribute(which);
}

SIMULATE(DevicePrimaryCtxRetain, CUcontext* handle, CUdevice device) {
  primary_of(device).is_active = true;
  *handle = reinterpret_cast<CUcontext>(&primary_of(device));
}

SIMULATE(DevicePrimaryCtxRelease, CUdevice /*device*/) {}

SIMULATE(DevicePrimaryCtxGetState, CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = primary_of(device).is_active ? 1 : 0;
}

SIMULATE(DeviceCanAccessPeer, int* possible, CUdevice device, CUdevice peer) {
  *possible = profile().has_peer_path && device != peer ? 1 : 0;
}

SIMULATE(CtxEnablePeerAccess, CUcontext peer, unsigned /*flags*/) {
  if (!profile().has_peer_path) refuse(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  if (!current_context().peers.insert(context_of(peer).device).second) {
    refuse(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  }
}

SIMULATE(CtxDisablePeerAccess, CUcontext peer) {
  if (current_context().peers.erase(context_of(peer).device) == 0) {
    refuse(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  }
}

SIMULATE(CtxGetCurrent, CUcontext* handle) {
  *handle = reinterpret_cast<CUcontext>(this_thread().context);
}

SIMULATE(CtxSetCurrent, CUcontext handle) {
  this_thread().context = handle != nullptr ? &context_of(handle) : nullptr;
}

SIMULATE(CtxPushCurrent, CUcontext handle) {
  if (this_thread().context != nullptr) refuse(CUDA_ERROR_NOT_SUPPORTED);  // There is no stack.
  this_thread().context = &context_of(handle);
}

SIMULATE(CtxGetId, CUcontext handle, unsigned long long* id) {
  *id = (handle != nullptr ? context_of(handle) : current_context()).id;
}

SIMULATE(CtxGetDevice, CUdevice* device) { *device = current_context().device; }

SIMULATE(CtxGetStreamPriorityRange, int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
}

void touch_all_streams() {
  visit(nullptr, false);
  keep_instead(false);
  for (const auto& capture : machine().captures) capture->invalidated = true;
  if (!machine().captures.empty()) refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

SIMULATE(CtxSynchronize) {
  current_context();
  touch_all_streams();
  await(everything());
  apply_keep_limits();
}

SIMULATE(CtxRecordEvent, CUcontext context, CUevent event) {
  context_of(context);
  touch_all_streams();
  *machine().events.at(event) = {.recorded = true, .clock = everything(), .capture = {}};
}

}  // namespace
}  // namespace simulator

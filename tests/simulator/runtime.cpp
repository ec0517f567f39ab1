// The runtime's functions that Culvert and the tests call. CMakeLists.txt has the linker send each
// one that is named in a `WRAP` here.

#include "simulator/machine.hpp"
#include "simulator/simulator.hpp"

#include <atomic>
#include <string_view>

#define WRAP(name, ...) extern "C" cudaError_t __wrap_##name(__VA_ARGS__)

namespace simulator {
namespace {

std::atomic<unsigned> driver_version{profile().driver_version};

/// Like the runtime, first gives a thread without a context its device's.
template <class Function, class... Args>
cudaError_t forward(Function Driver::* function, Args... args) {
  if (this_thread().context == nullptr) {
    CUcontext primary = nullptr;
    table().DevicePrimaryCtxRetain(&primary, this_thread().device);
    table().CtxSetCurrent(primary);
  }
  return static_cast<cudaError_t>((table().*function)(args...));
}

}  // namespace

unsigned set_driver_version(unsigned version) { return driver_version.exchange(version); }

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names

WRAP(cudaGetDriverEntryPointByVersion, const char* symbol, void** function, unsigned version,
     unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* /*result*/) {
  const std::string_view wanted = symbol;
  *function = nullptr;
  if (version > driver_version) return cudaErrorInvalidValue;
#define CULVERT_LOOK_UP(name, version) \
  if (wanted == "cu" #name) *function = reinterpret_cast<void*>(table().name);
  CULVERT_DETAIL_DRIVER_FUNCTIONS(CULVERT_LOOK_UP)
#undef CULVERT_LOOK_UP
  return cudaSuccess;
}

WRAP(cudaGetLastError, void) { return cudaSuccess; }
WRAP(cudaPeekAtLastError, void) { return cudaSuccess; }

WRAP(cudaGetDevice, int* device) {
  if (this_thread().in_callback) return cudaErrorNotPermitted;
  *device = this_thread().context != nullptr ? this_thread().context->device : this_thread().device;
  return cudaSuccess;
}

WRAP(cudaSetDevice, int device) {
  CUcontext context = nullptr;
  CUresult status = table().DevicePrimaryCtxRetain(&context, device);
  if (status == CUDA_SUCCESS) status = table().CtxSetCurrent(context);
  if (status == CUDA_SUCCESS) this_thread().device = device;
  return static_cast<cudaError_t>(status);
}

WRAP(cudaGetKernel, cudaKernel_t* kernel, const void* address) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(address));
  return cudaSuccess;
}

WRAP(cudaDeviceSynchronize, void) { return forward(&Driver::CtxSynchronize); }

WRAP(cudaStreamCreateWithFlags, cudaStream_t* stream, unsigned flags) {
  return forward(&Driver::StreamCreateWithPriority, stream, flags, 0);
}
WRAP(cudaStreamDestroy, cudaStream_t stream) { return forward(&Driver::StreamDestroy, stream); }
WRAP(cudaStreamSynchronize, cudaStream_t stream) {
  return forward(&Driver::StreamSynchronize, stream);
}
WRAP(cudaStreamWaitEvent, cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return forward(&Driver::StreamWaitEvent, stream, event, flags);
}
WRAP(cudaStreamBeginCapture, cudaStream_t stream, cudaStreamCaptureMode mode) {
  return forward(&Driver::StreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}
WRAP(cudaStreamEndCapture, cudaStream_t stream, cudaGraph_t* graph) {
  return forward(&Driver::StreamEndCapture, stream, graph);
}

WRAP(cudaEventCreateWithFlags, cudaEvent_t* event, unsigned flags) {
  return forward(&Driver::EventCreate, event, flags);
}
WRAP(cudaEventDestroy, cudaEvent_t event) { return forward(&Driver::EventDestroy, event); }
WRAP(cudaEventRecord, cudaEvent_t event, cudaStream_t stream) {
  return forward(&Driver::EventRecord, event, stream);
}

WRAP(cudaGraphInstantiate, cudaGraphExec_t* exec, cudaGraph_t graph, unsigned long long flags) {
  return forward(&Driver::GraphInstantiateWithFlags, exec, graph, flags);
}
WRAP(cudaGraphLaunch, cudaGraphExec_t exec, cudaStream_t stream) {
  return forward(&Driver::GraphLaunch, exec, stream);
}
WRAP(cudaGraphDestroy, cudaGraph_t graph) { return forward(&Driver::GraphDestroy, graph); }
WRAP(cudaGraphExecDestroy, cudaGraphExec_t exec) {
  return forward(&Driver::GraphExecDestroy, exec);
}

WRAP(cudaMallocHost, void** pointer, std::size_t bytes) {
  return forward(&Driver::MemHostAlloc, pointer, bytes, 0U);
}
WRAP(cudaFreeHost, void* pointer) { return forward(&Driver::MemFreeHost, pointer); }
WRAP(cudaMemsetAsync, void* pointer, int value, std::size_t bytes, cudaStream_t stream) {
  return forward(&Driver::MemsetD8Async, address_of(pointer), static_cast<unsigned char>(value),
                 bytes, stream);
}
WRAP(cudaMemcpyAsync, void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
     cudaStream_t stream) {
  return forward(&Driver::MemcpyAsync, address_of(to), address_of(from), bytes, stream);
}

WRAP(cudaLaunchKernel, const void* kernel, dim3 /*grid*/, dim3 /*block*/, void** arguments,
     std::size_t /*shared_bytes*/, cudaStream_t stream) {
  CUlaunchConfig config{};
  config.hStream = stream;
  return forward(&Driver::LaunchKernelEx, &config,
                 static_cast<CUfunction>(const_cast<void*>(kernel)), arguments, nullptr);
}

WRAP(cudaMemPoolCreate, cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  CUmemPoolProps same{};
  same.location = {static_cast<CUmemLocationType>(properties->location.type),
                   properties->location.id};
  return forward(&Driver::MemPoolCreate, pool, &same);
}
WRAP(cudaMemPoolDestroy, cudaMemPool_t pool) { return forward(&Driver::MemPoolDestroy, pool); }
WRAP(cudaDeviceGetMemPool, cudaMemPool_t* pool, int device) {
  return forward(&Driver::DeviceGetMemPool, pool, device);
}
WRAP(cudaDeviceSetMemPool, int device, cudaMemPool_t pool) {
  return static_cast<cudaError_t>(simulator::run_call(
      "cudaDeviceSetMemPool", [&] { simulator::machine().current_pools[device] = pool; }));
}
WRAP(cudaMemPoolTrimTo, cudaMemPool_t pool, std::size_t keep) {
  return forward(&Driver::MemPoolTrimTo, pool, keep);
}
WRAP(cudaMemPoolGetAttribute, cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  return forward(&Driver::MemPoolGetAttribute, pool, static_cast<CUmemPool_attribute>(which),
                 value);
}
WRAP(cudaMemPoolSetAttribute, cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  return forward(&Driver::MemPoolSetAttribute, pool, static_cast<CUmemPool_attribute>(which),
                 value);
}
WRAP(cudaMallocFromPoolAsync, void** pointer, std::size_t bytes, cudaMemPool_t pool,
     cudaStream_t stream) {
  CUdeviceptr address = 0;
  const cudaError_t status = forward(&Driver::MemAllocFromPoolAsync, &address, bytes, pool, stream);
  *pointer = to_pointer(address);
  return status;
}
WRAP(cudaFreeAsync, void* pointer, cudaStream_t stream) {
  return forward(&Driver::MemFreeAsync, address_of(pointer), stream);
}

// NOLINTEND(bugprone-reserved-identifier)

}  // namespace simulator

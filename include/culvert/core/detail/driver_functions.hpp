#pragma once

// The driver functions that Culvert calls, each at a fixed version of its signature that CUDA 12.6
// and 13 both have. This is what hides the differences between toolkits.

#include <culvert/core/detail/config.hpp>

#include <cudaTypedefs.h>

#include <cstddef>

// CUDA 12 has these functions, but not their types.
#if CUDA_VERSION < 13000
namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
using PFN_cuModuleGetFunctionCount_v12040 = decltype(&cuModuleGetFunctionCount);
using PFN_cuModuleEnumerateFunctions_v12040 = decltype(&cuModuleEnumerateFunctions);
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
#endif

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// `CUmemcpyAttributes`, which toolkits before 12.8 lack. The driver's version alone decides
/// whether the function can be called.
struct BatchAttributes {
  int source_order = 1;  ///< In stream order.
  CUmemLocation source_hint{};
  CUmemLocation destination_hint{};
  unsigned flags = 0;
};
using PFN_cuMemcpyBatchAsync_v13000 = CUresult(CUDAAPI*)(CUdeviceptr*, CUdeviceptr*, std::size_t*,
                                                         std::size_t, BatchAttributes*,
                                                         std::size_t*, std::size_t, CUstream);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if CUDA_VERSION < 12090
namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
using PFN_cuLogsDumpToMemory_v12090 = CUresult(CUDAAPI*)(unsigned*, char*, size_t*, unsigned);
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
#endif

// clang-format off
#define CULVERT_DETAIL_DRIVER_FUNCTIONS(X) \
  X(Init, 2000) \
  X(DeviceGetCount, 2000) \
  X(DeviceGetName, 2000) \
  X(DeviceGetAttribute, 2000) \
  X(DeviceGetUuid, 11040) \
  X(DeviceCanAccessPeer, 4000) \
  X(DevicePrimaryCtxRetain, 7000) \
  X(DevicePrimaryCtxRelease, 11000) \
  X(DevicePrimaryCtxGetState, 7000) \
  X(DevSmResourceSplitByCount, 12040) \
  X(DevResourceGenerateDesc, 12040) \
  X(CtxGetCurrent, 4000) \
  X(CtxSetCurrent, 4000) \
  X(CtxPushCurrent, 4000) \
  X(CtxSetLimit, 3010) \
  X(CtxSetFlags, 12010) \
  X(CtxGetId, 12000) \
  X(CtxGetDevice, 2000) \
  X(CtxGetDevResource, 12040) \
  X(CtxSynchronize, 2000) \
  X(CtxRecordEvent, 12050) \
  X(CtxGetStreamPriorityRange, 5050) \
  X(CtxGetLimit, 3010) \
  X(CtxGetFlags, 7000) \
  X(CtxEnablePeerAccess, 4000) \
  X(CtxDisablePeerAccess, 4000) \
  X(CtxFromGreenCtx, 12040) \
  X(ThreadExchangeStreamCaptureMode, 10010) \
  X(StreamCreateWithPriority, 5050) \
  X(StreamDestroy, 4000) \
  X(StreamGetCtx, 9020) \
  X(StreamGetId, 12000) \
  X(StreamGetFlags, 5050) \
  X(StreamGetPriority, 5050) \
  X(StreamQuery, 2000) \
  X(StreamSynchronize, 2000) \
  X(StreamWaitEvent, 3020) \
  X(StreamWriteValue32, 11070) \
  X(StreamAddCallback, 5000) \
  X(StreamAttachMemAsync, 6000) \
  X(StreamGetAttribute, 11000) \
  X(StreamSetAttribute, 11000) \
  X(StreamCopyAttributes, 11000) \
  X(StreamBatchMemOp, 11070) \
  X(StreamIsCapturing, 10000) \
  X(StreamGetCaptureInfo, 12030) \
  X(StreamGetGreenCtx, 12040) \
  X(StreamBeginCapture, 10010) \
  X(StreamBeginCaptureToGraph, 12030) \
  X(StreamEndCapture, 10000) \
  X(StreamUpdateCaptureDependencies, 12030) \
  X(EventCreate, 2000) \
  X(EventDestroy, 4000) \
  X(EventRecord, 2000) \
  X(EventRecordWithFlags, 11010) \
  X(EventQuery, 2000) \
  X(EventSynchronize, 2000) \
  X(EventElapsedTime, 2000) \
  X(MemGetInfo, 3020) \
  X(MemAlloc, 3020) \
  X(MemAllocManaged, 6000) \
  X(MemFree, 3020) \
  X(MemHostAlloc, 2020) \
  X(MemFreeHost, 2000) \
  X(MemHostRegister, 6050) \
  X(MemHostUnregister, 4000) \
  X(MemGetAddressRange, 3020) \
  X(MemGetAllocationGranularity, 10020) \
  X(PointerGetAttributes, 7000) \
  X(DeviceGetMemPool, 11020) \
  X(MemPoolCreate, 11020) \
  X(MemPoolDestroy, 11020) \
  X(MemPoolGetAttribute, 11020) \
  X(MemPoolSetAttribute, 11020) \
  X(MemPoolGetAccess, 11020) \
  X(MemPoolSetAccess, 11020) \
  X(MemPoolTrimTo, 11020) \
  X(MemPoolExportToShareableHandle, 11020) \
  X(MemPoolExportPointer, 11020) \
  X(MemPoolImportFromShareableHandle, 11020) \
  X(MemPoolImportPointer, 11020) \
  X(MemAllocFromPoolAsync, 11020) \
  X(MemFreeAsync, 11020) \
  X(MemPrefetchAsync, 12020) \
  X(MemAdvise, 12020) \
  X(MemAddressReserve, 10020) \
  X(MemAddressFree, 10020) \
  X(MemcpyAsync, 4000) \
  X(MemcpyHtoDAsync, 3020) \
  X(MemcpyDtoHAsync, 3020) \
  X(MemcpyDtoDAsync, 3020) \
  X(Memcpy2DAsync, 3020) \
  X(MemcpyPeerAsync, 4000) \
  X(Memcpy3DPeerAsync, 4000) \
  X(Memcpy3DAsync, 3020) \
  X(MemcpyBatchAsync, 13000) \
  X(MemsetD8Async, 3020) \
  X(MemsetD16Async, 3020) \
  X(MemsetD32Async, 3020) \
  X(MemsetD2D8Async, 3020) \
  X(MemsetD2D16Async, 3020) \
  X(MemsetD2D32Async, 3020) \
  X(MemCreate, 10020) \
  X(MemRelease, 10020) \
  X(MemMap, 10020) \
  X(MemUnmap, 10020) \
  X(MemSetAccess, 10020) \
  X(IpcGetMemHandle, 4010) \
  X(IpcOpenMemHandle, 11000) \
  X(IpcCloseMemHandle, 4010) \
  X(IpcGetEventHandle, 4010) \
  X(IpcOpenEventHandle, 4010) \
  X(LaunchKernelEx, 11060) \
  X(LaunchHostFunc, 10000) \
  X(FuncGetAttribute, 2020) \
  X(FuncSetAttribute, 9000) \
  X(FuncSetCacheConfig, 3000) \
  X(FuncGetName, 12030) \
  X(FuncGetParamInfo, 12040) \
  X(FuncLoad, 12040) \
  X(KernelGetFunction, 12000) \
  X(KernelGetAttribute, 12000) \
  X(KernelSetAttribute, 12000) \
  X(KernelSetCacheConfig, 12000) \
  X(ModuleLoadDataEx, 2010) \
  X(ModuleUnload, 2000) \
  X(ModuleGetFunctionCount, 12040) \
  X(ModuleGetFunction, 2000) \
  X(ModuleEnumerateFunctions, 12040) \
  X(ModuleGetGlobal, 3020) \
  X(OccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 7000) \
  X(OccupancyAvailableDynamicSMemPerBlock, 10020) \
  X(OccupancyMaxActiveClusters, 11070) \
  X(OccupancyMaxPotentialClusterSize, 11070) \
  X(GraphCreate, 10000) \
  X(GraphDestroy, 10000) \
  X(GraphDestroyNode, 10000) \
  X(GraphClone, 10000) \
  X(GraphGetNodes, 10000) \
  X(GraphGetEdges, 12030) \
  X(GraphNodeGetType, 10000) \
  X(GraphNodeGetDependencies, 12030) \
  X(GraphNodeSetParams, 12020) \
  X(GraphNodeGetEnabled, 11060) \
  X(GraphNodeSetEnabled, 11060) \
  X(GraphAddNode, 12030) \
  X(GraphAddDependencies, 12030) \
  X(GraphKernelNodeGetParams, 12000) \
  X(GraphKernelNodeGetAttribute, 11000) \
  X(GraphKernelNodeSetAttribute, 11000) \
  X(GraphMemsetNodeGetParams, 10000) \
  X(GraphMemcpyNodeGetParams, 10000) \
  X(GraphConditionalHandleCreate, 12030) \
  X(GraphDebugDotPrint, 11030) \
  X(GraphInstantiateWithFlags, 11040) \
  X(GraphLaunch, 10000) \
  X(GraphUpload, 11010) \
  X(GraphExecDestroy, 10000) \
  X(GraphExecNodeSetParams, 12020) \
  X(GraphExecUpdate, 12000) \
  X(GraphRetainUserObject, 11030) \
  X(UserObjectCreate, 11030) \
  X(UserObjectRelease, 11030) \
  X(Array3DCreate, 3020) \
  X(ArrayDestroy, 2000) \
  X(MipmappedArrayCreate, 5000) \
  X(MipmappedArrayGetLevel, 5000) \
  X(MipmappedArrayDestroy, 5000) \
  X(DeviceGetTexture1DLinearMaxWidth, 11010) \
  X(TexObjectCreate, 5000) \
  X(TexObjectDestroy, 5000) \
  X(SurfObjectCreate, 5000) \
  X(SurfObjectDestroy, 5000) \
  X(TensorMapEncodeTiled, 12000) \
  X(GreenCtxCreate, 12040) \
  X(GreenCtxDestroy, 12040) \
  X(GreenCtxGetDevResource, 12040) \
  X(GreenCtxRecordEvent, 12040) \
  X(LogsDumpToMemory, 12090)
// clang-format on

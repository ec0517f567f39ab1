#pragma once

#include <culvert/core/detail/context.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Blocks until all work in `context` is done, on whichever stream. Unlike a synchronization of the
/// context it is safe beside any capture, but it stalls other threads' launches.
inline CUresult barrier(Context& context) noexcept {
  if (!context.is_alive()) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  return run_in(context, [] {
    constexpr std::size_t bytes = 256;
    CUdeviceptr on_device = 0;
    void* on_host = nullptr;
    CUresult status = driver().MemAlloc(&on_device, bytes);
    if (status == CUDA_SUCCESS) {
      status = driver().MemFree(on_device);
    } else if (status == CUDA_ERROR_OUT_OF_MEMORY) {
      status = driver().MemHostAlloc(&on_host, bytes, 0);
      if (status == CUDA_SUCCESS) status = driver().MemFreeHost(on_host);
    }
    return status;
  });
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

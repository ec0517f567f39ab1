#pragma once

// Culvert calls the driver, not the runtime: that is faster, leaves cudaGetLastError() alone, and
// means the same in translation units with legacy and with per-thread default streams.

#include <culvert/core/check.hpp>
#include <culvert/core/detail/call.hpp>
#include <culvert/core/detail/driver_functions.hpp>

#include <cstdlib>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The driver is C. Saying that it never throws spares each call its clean-up code.
template <class... Parameters>
auto never_throwing(CUresult(CUDAAPI*)(Parameters...))
    -> CUresult(CUDAAPI*)(Parameters...) noexcept;

/// The entry points, named without their `cu`, which `cuda.h` would rewrite.
struct Driver {
#define CULVERT_DETAIL_MEMBER(name, version) \
  decltype(never_throwing(PFN_cu##name##_v##version{})) name;
  CULVERT_DETAIL_DRIVER_FUNCTIONS(CULVERT_DETAIL_MEMBER)  // NOLINT(readability-identifier-naming)
#undef CULVERT_DETAIL_MEMBER
};

inline bool driver_is_loaded() noexcept {
  return hot_process().driver.load(std::memory_order_acquire) != nullptr;
}

/// Fails, with the reason, on a machine without a driver or a GPU, and inside a host callback.
Result<void> load_driver(const Call& call);

/// For callers that know there is a driver, as they do wherever a `Context` exists.
Driver& driver() noexcept;

/// Like `driver`, but inlined, for the quick path.
CULVERT_DETAIL_HOT Driver& hot_driver() noexcept {
  Driver* const loaded = hot_process().driver.load(std::memory_order_acquire);
  return loaded != nullptr ? *loaded : driver();
}

/// `cuCtxGetCurrent`, which is also how the driver tells that a host callback is running.
CUresult get_current_context(CUcontext& context) noexcept;

/// Whether this thread is in a host callback, ours or anyone's.
bool in_callback() noexcept;

/// Whether the device's primary context is active, through Culvert or not.
bool has_started(int device) noexcept;

/// Lets this thread allocate, free, query and synchronize without ruining a capture elsewhere.
class RelaxedScope {
 public:
  RelaxedScope() noexcept;
  ~RelaxedScope();
  RelaxedScope(const RelaxedScope&) = delete;
  RelaxedScope& operator=(const RelaxedScope&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool switched_ = false;
};

inline CUdeviceptr address_of(const void* pointer) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer);
}
inline void* to_pointer(CUdeviceptr address) noexcept {
  return reinterpret_cast<void*>(static_cast<std::uintptr_t>(address));
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/driver.ipp>
#endif

#pragma once

// Culvert calls the driver, not the runtime: that is faster, leaves cudaGetLastError() alone, and
// means the same in translation units with legacy and with per-thread default streams.

#include <culvert/core/check.hpp>
#include <culvert/core/detail/call.hpp>
#include <culvert/core/detail/driver_functions.hpp>

#include <cstdlib>

namespace culvert::detail {

/// The entry points, named without their `cu`, which `cuda.h` would rewrite.
struct Driver {
#define CULVERT_DETAIL_MEMBER(name, version) PFN_cu##name##_v##version name;
  CULVERT_DETAIL_DRIVER_FUNCTIONS(CULVERT_DETAIL_MEMBER)  // NOLINT(readability-identifier-naming)
#undef CULVERT_DETAIL_MEMBER
};

inline bool driver_is_loaded() noexcept {
  return process().driver.load(std::memory_order_acquire) != nullptr;
}

/// Stands in for a function that the installed driver lacks.
template <class... Parameters>
CUresult CUDAAPI missing_function(Parameters...) {
  return static_cast<CUresult>(cudaErrorCallRequiresNewerDriver);
}

CULVERT_DETAIL_LOCAL inline Result<void> load_driver_once(const Call& call) {
  Driver table{};
  cudaError_t status = cudaSuccess;
  const auto find = [&status](const char* name, unsigned version) {
    void* address = nullptr;
    if (status == cudaSuccess) {
      status = cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableLegacyStream,
                                                nullptr);
    }
    return address;
  };
#define CULVERT_DETAIL_LOAD(name, version)                                        \
  table.name = reinterpret_cast<decltype(table.name)>(find("cu" #name, version)); \
  if (table.name == nullptr) table.name = missing_function;
  CULVERT_DETAIL_DRIVER_FUNCTIONS(CULVERT_DETAIL_LOAD)
#undef CULVERT_DETAIL_LOAD
  if (!check(status)) return call.fail(status);
  CULVERT_TRY(call(table.Init(0)));

  pin_this_library();
  Driver* none = nullptr;
  auto* const lasting = new Driver{table};
  if (process().driver.compare_exchange_strong(none, lasting)) {
    // Registered after the runtime's own clean-up, so it runs before it.
    static_cast<void>(std::atexit([] { process().exiting = true; }));
  } else {
    delete lasting;
  }
  return {};
}

/// Fails, with the reason, on a machine without a driver or a GPU, and inside a host callback.
inline Result<void> load_driver(const Call& call) {
  if (this_thread().in_callback) return call.fail(cudaErrorNotPermitted);
  return driver_is_loaded() ? Result<void>{} : load_driver_once(call);
}

/// A library that could not share the process's state may be handed an owner before it made any.
CULVERT_DETAIL_COLD inline Driver& load_driver_late() noexcept {
  if (!load_driver_once({"", Location::current()})) std::abort();
  return *process().driver;
}

/// For callers that know there is a driver, as they do wherever a `Context` exists.
CULVERT_DETAIL_HOT Driver& driver() noexcept {
  Driver* const loaded = process().driver.load(std::memory_order_acquire);
  return loaded != nullptr ? *loaded : load_driver_late();
}

/// `cuCtxGetCurrent`, which is also how the driver tells that a host callback is running.
inline CUresult get_current_context(CUcontext& context) noexcept {
  return this_thread().in_callback ? CUDA_ERROR_NOT_PERMITTED : driver().CtxGetCurrent(&context);
}

/// Whether this thread is in a host callback, ours or anyone's.
inline bool in_callback() noexcept {
  if (!driver_is_loaded()) return this_thread().in_callback;
  CUcontext unused = nullptr;
  return get_current_context(unused) == CUDA_ERROR_NOT_PERMITTED;
}

/// Lets this thread allocate, free, query and synchronize without ruining a capture elsewhere.
class RelaxedScope {
 public:
  RelaxedScope() noexcept {
    Thread& thread = this_thread();
    if (thread.relaxed || thread.in_callback || !driver_is_loaded()) return;
    switched_ = thread.relaxed = driver().ThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS;
  }
  ~RelaxedScope() {
    if (!switched_) return;
    driver().ThreadExchangeStreamCaptureMode(&mode_);
    this_thread().relaxed = false;
  }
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

}  // namespace culvert::detail

#pragma once

#include <culvert/core/detail/driver.hpp>
#include <culvert/core/detail/list.hpp>

#include <atomic>
#include <mutex>

namespace culvert::detail {

class Fence;

/// What Culvert keeps for one CUDA context. Never destroyed. A context is known by its id, so the
/// one after a `cudaDeviceReset` is a new one, although its handle is the same.
struct Context {
  CUcontext handle;
  unsigned long long id;
  int device;
  Context* next = nullptr;
  std::atomic<bool> primary{false};
  std::atomic<int> captures{0};  ///< Open `Capture`s.
  std::atomic<CUstream> private_stream{nullptr};
  Parts parts{};
  std::mutex mutex{};  ///< Guards `spare_fences`.
  List<Fence*> spare_fences{};

  [[nodiscard]] CUresult status() const noexcept {
    unsigned long long now = 0;
    const CUresult asked = driver().CtxGetId(handle, &now);
    return asked == CUDA_SUCCESS && now != id ? CUDA_ERROR_CONTEXT_IS_DESTROYED : asked;
  }
  [[nodiscard]] bool is_alive() const noexcept { return status() == CUDA_SUCCESS; }
};

struct Contexts {
  static constexpr Part part = Part::contexts;
  std::atomic<Context*> newest{nullptr};
  std::mutex mutex;  ///< Held to add one.
};

inline Context* newest_context() {
  return process().parts.get<Contexts>().newest.load(std::memory_order_acquire);
}

/// Makes a context current, then restores the caller's, even a null one.
class ContextScope {
 public:
  ContextScope() = default;
  ~ContextScope() {
    if (switched_) driver().CtxSetCurrent(outer_);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  /// Fails inside a host callback.
  [[nodiscard]] CUresult enter(CUcontext context) noexcept {
    CUcontext current = nullptr;
    CUresult status = get_current_context(current);
    if (status != CUDA_SUCCESS || current == context) return status;
    status = driver().CtxSetCurrent(context);
    if (status == CUDA_SUCCESS && !switched_) {
      outer_ = current;
      switched_ = true;
    }
    return status;
  }

 private:
  CUcontext outer_ = nullptr;
  bool switched_ = false;
};

/// Runs driver calls that enqueue nothing in `context`, unseen by any capture.
template <class Calls>
CUresult run_in(const Context& context, Calls&& calls) {
  ContextScope scope;
  if (const CUresult status = scope.enter(context.handle)) return status;
  const RelaxedScope relaxed;
  return calls();
}

inline Result<Context*> find_context(CUcontext handle, const Call& call) {
  unsigned long long id = 0;
  CULVERT_TRY(call(driver().CtxGetId(handle, &id)));
  const auto known = [id]() -> Context* {
    Context* context = newest_context();
    while (context != nullptr && context->id != id) context = context->next;
    return context;
  };
  if (Context* context = known()) return context;

  ContextScope scope;
  CUdevice device = 0;
  CULVERT_TRY(call(scope.enter(handle)));
  CULVERT_TRY(call(driver().CtxGetDevice(&device)));
  auto& contexts = process().parts.get<Contexts>();
  const std::scoped_lock lock{contexts.mutex};
  if (known() == nullptr) contexts.newest = new Context{handle, id, device, contexts.newest};
  return known();
}

inline Result<void> check_ordinal(int device, const Call& call) {
  int count = 0;
  CULVERT_TRY(load_driver(call));
  CULVERT_TRY(call(driver().DeviceGetCount(&count)));
  if (device >= 0 && device < count) return {};
  return call.fail(cudaErrorInvalidDevice,
                   {"there is no device ", device, ": this process sees ", count});
}

/// The context that the runtime uses for `device`. Creates it if need be.
inline Result<Context*> primary_context(int device, const Call& call) {
  CULVERT_TRY(load_driver(call));
  for (Context* context = newest_context(); context != nullptr; context = context->next) {
    if (context->device == device && context->primary && context->is_alive()) return context;
  }
  CULVERT_TRY(check_ordinal(device, call));
  const RelaxedScope relaxed;
  CUcontext handle = nullptr;
  CULVERT_TRY(call(driver().DevicePrimaryCtxRetain(&handle, device)));
  CULVERT_ASSIGN(Context* const context, find_context(handle, call));
  context->primary = true;
  return context;
}

/// The device that a runtime call on this thread would use. Creates no context.
CULVERT_DETAIL_LOCAL inline Result<int> current_device(const Call& call) {
  int device = 0;
  CULVERT_TRY(load_driver(call));
  if (const cudaError_t status = cudaGetDevice(&device); !check(status)) return call.fail(status);
  return device;
}

/// The context that a runtime call on this thread would use. Does not make it current.
inline Result<Context*> current_context(const Call& call) {
  CUcontext handle = nullptr;
  CULVERT_TRY(load_driver(call));
  CULVERT_TRY(call(get_current_context(handle)));
  if (handle != nullptr) {
    Result<Context*> found = find_context(handle, call);
    if (found || found.error() != cudaErrorContextIsDestroyed) return found;
  }
  CULVERT_ASSIGN(const int device, current_device(call));
  return primary_context(device, call);
}

/// A stream for allocations and releases alone. It never waits, so synchronizing it is quick.
inline CUresult get_private_stream(Context& context, CUstream& stream) noexcept {
  stream = context.private_stream.load(std::memory_order_acquire);
  if (stream != nullptr) return CUDA_SUCCESS;
  return run_in(context, [&] {
    const CUresult status = driver().StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0);
    CUstream first = nullptr;
    if (status == CUDA_SUCCESS && !context.private_stream.compare_exchange_strong(first, stream)) {
      driver().StreamDestroy(std::exchange(stream, first));
    }
    return status;
  });
}

}  // namespace culvert::detail

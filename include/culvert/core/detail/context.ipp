#pragma once

#include <culvert/core/detail/context.hpp>
#include <culvert/core/detail/hooks.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY CUresult Context::status() const noexcept {
  // A reset ends a green context, whose handle then dangles.
  if (const CUresult lost = parent != nullptr ? parent->status() : CUDA_SUCCESS) return lost;
  unsigned long long now = 0;
  const CUresult asked = driver().CtxGetId(handle, &now);
  return asked == CUDA_SUCCESS && now != id ? CUDA_ERROR_CONTEXT_IS_DESTROYED : asked;
}

CULVERT_DETAIL_BODY bool CaptureTicket::take(Context& context) noexcept {
  Thread& thread = this_thread();
  if (thread.banning == &context.base()) return false;
  is_hidden_ = thread.hides_captures;
  if (!is_hidden_) ++context.base().users_captures;
  // Or the captures of several threads could overlap for ever.
  const bool gives_way = is_hidden_ && thread.newest_capture == nullptr;
  for (const Deadline unending; gives_way && context.base().patient_bans != 0;) unending.pause();
  context.captures.enter();
  older_ = std::exchange(thread.newest_capture, this);
  return true;
}

CULVERT_DETAIL_BODY void CaptureTicket::give_back(Context& context) noexcept {
  CaptureTicket** link = &this_thread().newest_capture;
  while (*link != this) link = &(*link)->older_;
  *link = older_;
  context.captures.leave();
  if (!is_hidden_) --context.base().users_captures;
}

CULVERT_DETAIL_BODY CaptureBan::CaptureBan(Context& context, std::chrono::seconds patience) noexcept
    : context_(context.base()) {
  if (outer_ == &context_) return;
  const bool is_patient = patience.count() != 0 && this_thread().newest_capture == nullptr;
  if (is_patient) ++context_.patient_bans;
  for (const Deadline unending, limit{patience}; true;) {
    const Turnstile::Closing closing = context.captures.try_close();
    if (closing == Turnstile::Closing::done) {
      this_thread().banning = &context_;
      break;
    }
    if (closing == Turnstile::Closing::was_closed) {
      unending.pause();
    } else if (!is_patient || context_.users_captures != 0 || !limit.pause()) {
      break;
    }
  }
  if (is_patient) --context_.patient_bans;
}

CULVERT_DETAIL_BODY CaptureBan::~CaptureBan() {
  if (std::exchange(this_thread().banning, outer_) != outer_) context_.captures.open();
}

struct Contexts {
  static constexpr char part[] = "Contexts";
  std::atomic<Context*> newest{nullptr};
  std::mutex mutex;      ///< Held to add one.
  std::mutex retaining;  ///< Held, before `mutex`, until a primary one is prepared.
};

CULVERT_DETAIL_BODY Context* newest_context() {
  return process_part<Contexts>().newest.load(std::memory_order_acquire);
}

CULVERT_DETAIL_BODY ContextScope::~ContextScope() {
  if (switched_) driver().CtxSetCurrent(outer_);
}

CULVERT_DETAIL_BODY CUresult ContextScope::enter(CUcontext context) noexcept {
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

/// Creates no context.
inline CUresult ask_if_primary(CUcontext handle, CUdevice device, bool& primary) noexcept {
  unsigned flags = 0;
  int active = 0;
  CUcontext found = nullptr;
  CUresult status = driver().DevicePrimaryCtxGetState(device, &flags, &active);
  if (status == CUDA_SUCCESS && active != 0)
    status = driver().DevicePrimaryCtxRetain(&found, device);
  if (found != nullptr) driver().DevicePrimaryCtxRelease(device);
  primary = found == handle;
  return status;
}

/// The multiprocessors of the current context if that is a green one, and otherwise 0.
inline int count_if_green(CUgreenCtx& green) noexcept {
  CUdevResource share{};
  const bool is_green =
      driver().StreamGetGreenCtx(CU_STREAM_LEGACY, &green) == CUDA_SUCCESS && green != nullptr &&
      driver().GreenCtxGetDevResource(green, &share, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS;
  return is_green ? static_cast<int>(share.sm.smCount) : 0;
}

CULVERT_DETAIL_BODY Result<Context*> find_context(CUcontext handle, const Call& call) {
  unsigned long long id = 0;
  CULVERT_DETAIL_TRY(call(driver().CtxGetId(handle, &id)));
  const auto known = [id]() -> Context* {
    Context* context = newest_context();
    while (context != nullptr && context->id != id) context = context->next;
    return context;
  };
  if (Context* context = known()) return context;

  ContextScope scope;
  CUdevice device = 0;
  CULVERT_DETAIL_TRY(call(scope.enter(handle)));
  CULVERT_DETAIL_TRY(call(driver().CtxGetDevice(&device)));
  const RelaxedScope relaxed;
  bool primary = false;
  CULVERT_DETAIL_TRY(call(ask_if_primary(handle, device, primary)));
  int devices = 0;
  CULVERT_DETAIL_TRY(call(driver().DeviceGetCount(&devices)));
  CUgreenCtx green = nullptr;
  const int multiprocessors = primary ? 0 : count_if_green(green);
  Context* parent = nullptr;
  if (multiprocessors != 0) {
    CULVERT_DETAIL_ASSIGN(parent, primary_context(device, call));
  }
  auto& contexts = process_part<Contexts>();
  const std::scoped_lock lock{contexts.mutex};
  if (known() == nullptr) {
    contexts.newest = new Context{handle,          id,     device,          primary, devices > 1,
                                  contexts.newest, parent, multiprocessors, green};
  }
  return known();
}

CULVERT_DETAIL_BODY Result<void> check_ordinal(int device, const Call& call) {
  int count = 0;
  CULVERT_DETAIL_TRY(load_driver(call));
  CULVERT_DETAIL_TRY(call(driver().DeviceGetCount(&count)));
  if (device >= 0 && device < count) return {};
  return call.fail(cudaErrorInvalidDevice,
                   {"there is no device ", device, ": this process sees ", count});
}

inline Context* retained_context(int device) noexcept {
  for (Context* context = newest_context(); context != nullptr; context = context->next) {
    if (context->device == device && context->retained && context->is_alive()) return context;
  }
  return nullptr;
}

CULVERT_DETAIL_BODY Result<Context*> primary_context(int device, const Call& call) {
  CULVERT_DETAIL_TRY(load_driver(call));
  if (Context* const known = retained_context(device)) return known;
  CULVERT_DETAIL_TRY(check_ordinal(device, call));
  const RelaxedScope relaxed;
  const std::scoped_lock lock{process_part<Contexts>().retaining};
  const auto prepare = hooks().prepare_context.load();
  unsigned flags = 0;
  int was_active = 1;
  if (prepare != nullptr)
    CULVERT_DETAIL_TRY(call(driver().DevicePrimaryCtxGetState(device, &flags, &was_active)));
  CUcontext handle = nullptr;
  CULVERT_DETAIL_TRY(call(driver().DevicePrimaryCtxRetain(&handle, device)));
  CULVERT_DETAIL_ASSIGN(Context* const context, find_context(handle, call));
  if (was_active == 0) prepare(*context);
  context->retained = true;
  return context;
}

CULVERT_DETAIL_BODY Result<int> current_device(const Call& call) {
  const RawCallListener::Pause pause;
  int device = 0;
  CULVERT_DETAIL_TRY(load_driver(call));
  if (const cudaError_t status = cudaGetDevice(&device); !culvert::check(status))
    return call.fail(status);
  return device;
}

CULVERT_DETAIL_BODY Result<Context*> current_context(const Call& call) {
  const RawCallListener::Pause pause;
  CUcontext handle = nullptr;
  CULVERT_DETAIL_TRY(load_driver(call));
  CULVERT_DETAIL_TRY(call(get_current_context(handle)));
  if (handle != nullptr) {
    Result<Context*> found = find_context(handle, call);
    if (found || found.error() != cudaErrorContextIsDestroyed) return found;
  }
  CULVERT_DETAIL_ASSIGN(const int device, current_device(call));
  return primary_context(device, call);
}

CULVERT_DETAIL_BODY Result<Context*> context_on(int device, const Call& call) {
  CULVERT_DETAIL_TRY(load_driver(call));
  if (Context* const known = retained_context(device)) return known;
  CULVERT_DETAIL_TRY(check_ordinal(device, call));
  unsigned flags = 0;
  int active = 0;
  const RelaxedScope relaxed;
  CULVERT_DETAIL_TRY(call(driver().DevicePrimaryCtxGetState(device, &flags, &active)));
  const RawCallListener::Pause pause;
  CUcontext current = nullptr;
  CULVERT_DETAIL_TRY(call(get_current_context(current)));
  if (active == 0 && current != nullptr) {
    Result<Context*> found = find_context(current, call);
    if (found && (*found)->device == device && !(*found)->primary) return found;
  }
  return primary_context(device, call);
}

CULVERT_DETAIL_BODY Result<Context*> context_holding(const void* memory, int device,
                                                     const Call& call) {
  CULVERT_DETAIL_TRY(load_driver(call));
  CUcontext handle = nullptr;
  CUpointer_attribute question = CU_POINTER_ATTRIBUTE_CONTEXT;
  void* answer = static_cast<void*>(&handle);
  driver().PointerGetAttributes(1, &question, &answer, address_of(memory));
  if (handle != nullptr) {
    if (Result<Context*> found = find_context(handle, call)) return found;
  }
  return context_on(device, call);
}

CULVERT_DETAIL_BODY CUresult get_private_stream(Context& context, CUstream& stream) noexcept {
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

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

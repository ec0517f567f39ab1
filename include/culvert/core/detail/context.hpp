#pragma once

#include <culvert/core/detail/driver.hpp>
#include <culvert/core/detail/raw_call_listener.hpp>
#include <culvert/core/detail/turnstile.hpp>

#include <atomic>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// What Culvert keeps for one CUDA context. Never destroyed. A context is known by its id, so the
/// one after a `cudaDeviceReset` is a new one, although its handle is the same.
struct Context {
  CUcontext handle;
  unsigned long long id;
  int device;
  bool primary;    ///< If so, its handle can be queried even after it was destroyed.
  bool has_peers;  ///< The process sees other GPUs.
  Context* next = nullptr;
  Context* parent = nullptr;  ///< The primary context, if this is a green one.
  int multiprocessors = 0;    ///< Of a green context.
  CUgreenCtx green = nullptr;
  std::atomic<bool> retained{false};  ///< Culvert holds a reference to this primary context.
  Turnstile own_captures{};
  /// Its users are the `CaptureTicket`s, and a `CaptureBan` closes it. A green context shares its
  /// parent's, since synchronizing that reaches its streams too.
  Turnstile& captures = base().own_captures;
  // Both are kept in the `base()`.
  std::atomic<int> users_captures{0};  ///< The tickets that are not hidden.
  std::atomic<int> patient_bans{0};    ///< Those that are waiting for hidden captures to end.
  std::atomic<CUstream> private_stream{nullptr};
  Parts parts{};

  /// The context whose memory, code and events this one uses. What may outlast a green context must
  /// belong to that.
  [[nodiscard]] Context& base() noexcept { return parent != nullptr ? *parent : *this; }
  [[nodiscard]] const Context& base() const noexcept { return parent != nullptr ? *parent : *this; }

  [[nodiscard]] CUresult status() const noexcept;
  [[nodiscard]] bool is_alive() const noexcept { return status() == CUDA_SUCCESS; }
};

Context* newest_context();

/// Held by each capture that Culvert begins, from just before that until it has ended.
class CaptureTicket {
 public:
  /// Waits for any `CaptureBan` to end. False if this thread holds the ban.
  [[nodiscard]] bool take(Context& context) noexcept;
  /// On the thread that took it.
  void give_back(Context& context) noexcept;

  unsigned long long capture_id = 0;

 private:
  CaptureTicket* older_ = nullptr;
  bool is_hidden_ = false;  ///< See `Thread::hides_captures`.
};

/// Keeps Culvert from beginning a capture in a context, for calls that reach all of its streams.
class CaptureBan {
 public:
  /// For a call that the user made, and that cannot be put off.
  static constexpr std::chrono::seconds for_user{10};

  /// Waits for another thread's ban to end, and up to `patience` for other threads' hidden
  /// captures. Never for a capture that the user opened.
  explicit CaptureBan(Context& context, std::chrono::seconds patience = {}) noexcept;
  ~CaptureBan();
  CaptureBan(const CaptureBan&) = delete;
  CaptureBan& operator=(const CaptureBan&) = delete;

  /// False if a capture is open.
  explicit operator bool() const noexcept { return this_thread().banning == &context_; }

 private:
  Context& context_;
  const Context* outer_ = this_thread().banning;
};

/// Makes a context current, then restores the caller's, even a null one.
class ContextScope {
 public:
  ContextScope() = default;
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  /// Fails inside a host callback.
  [[nodiscard]] CUresult enter(CUcontext context) noexcept;

 private:
  RawCallListener::Pause pause_;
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

Result<Context*> find_context(CUcontext handle, const Call& call);

Result<void> check_ordinal(int device, const Call& call);

/// The context that the runtime uses for `device`. Creates it if need be.
Result<Context*> primary_context(int device, const Call& call);

/// The device that a runtime call on this thread would use. Creates no context.
CULVERT_DETAIL_LOCAL Result<int> current_device(const Call& call);

/// The context that a runtime call on this thread would use. Does not make it current.
Result<Context*> current_context(const Call& call);

/// The primary context, unless that does not exist yet and the current one is on `device`: creating
/// it beside the user's own costs some 500 MiB.
Result<Context*> context_on(int device, const Call& call);

/// The context that allocated `memory`, or if the driver names none, `context_on(device)`.
Result<Context*> context_holding(const void* memory, int device, const Call& call);

/// A stream for Culvert's own allocations and releases. It never waits, so synchronizing it is
/// quick. Users' code must not see it.
CUresult get_private_stream(Context& context, CUstream& stream) noexcept;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/core/detail/context.ipp>
#endif

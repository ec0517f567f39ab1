#pragma once

// Turning the checks, the trace and the timing on and off.

#include <culvert/core/detail/hooks.hpp>
#include <culvert/diagnostics/detail/monitor.hpp>

#include <cstdio>
#include <cstdlib>

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
namespace monitoring {

inline Monitor& Monitor::get() {
  WaitWatcher* known = lifetimes().made_watcher;
  if (known != nullptr) return static_cast<Monitor&>(*known);
  pin_this_library();
  auto* const made = new Monitor;
  if (lifetimes().made_watcher.compare_exchange_strong(known, made)) {
    hooks().explain_fault = [] { return get().explain_fault(); };
    static_cast<void>(std::atexit(&sum_up));
#if !defined(_WIN32)
    pthread_atfork(nullptr, nullptr, &restart_after_fork);
#endif
    return *made;
  }
  delete made;
  return static_cast<Monitor&>(*known);
}

inline void Monitor::restart_after_fork() {
  Monitor& parents = get();
  parents.timeline.file.abandon();
  auto* const own = new Monitor;
  lifetimes().made_watcher = own;
  const CallbackScope without_cuda;  // The child cannot call it.
  own->set_checks(parents.faults_, parents.races_, parents.bounds_, parents.nans_, parents.fails_);
}

inline void Monitor::publish() {
  const std::scoped_lock lock{publishing_};
  times_ = has_table_ || (has_trace_ && timeline.file.is_open());
  guard_bytes = bounds_ ? BufferNote::guard : 0;
  wants_plain_rounds = faults_ || nans_ || times_;
  doubts_promises = has_checks();
  lifetimes().watcher = has_checks() || times_ ? this : nullptr;
}

inline Inspector* Monitor::inspector() {
  const std::scoped_lock lock{publishing_};
  const auto make = process_part<Inspectors>().make.load();
  if (inspector_ == nullptr && make != nullptr) inspector_ = make(*this);
  return inspector_;
}

inline void Monitor::set_checks(bool faults, bool races, bool bounds, bool nans, bool fails) {
  Inspector* const deep = inspector();
  if (nans && deep == nullptr) {
    ++reports;
    report_error(Call{"the NaN check", Location::current()}.fail(
        cudaErrorNotSupported,
        {"this program was built without it: include <culvert/diagnostics/deep_checks.hpp> in one "
         "file, or link culvert::compiled"}));
  }
  const std::scoped_lock control{control_};
  if (races && !races_) {
    // The waits since the check was last on are not known, so all before them counts as over.
    const Guard guard{*this};
    for (ModelStream* model_stream : model_.streams())
      model_.learn(*model_.snapshot(*model_stream));
    findings_.waiting.clear();
  }
  if (const Guard guard{*this}; (races && !races_) || (bounds && !bounds_)) findings_.seen.clear();
  faults_ = faults;
  races_ = races;
  bounds_ = bounds;
  nans_ = nans;
  fails_ = fails;
  if (deep != nullptr) deep->configure();
  publish();
  // The kernels of the next launches may be loaded already, so that those would not wait.
  int devices = 0;
  if (!needs_kernels() || !driver_is_loaded() || in_callback() ||
      driver().DeviceGetCount(&devices) != CUDA_SUCCESS)
    return;
  for (int device = 0; device != devices; ++device) {
    // Raw code may have made a context that Culvert has not met yet.
    if (has_started(device))
      static_cast<void>(primary_context(device, {"set_checks", Location::current()}));
  }
  for (Context* context = newest_context(); context != nullptr; context = context->next) {
    if (context->parent == nullptr && context->is_alive())
      load_kernels(watched_context_of(*context));
  }
}

inline Result<void> Monitor::restart_timeline(const Call& call) {
  static_cast<void>(inspector());
  const bool is_running = !(has_table_ || has_trace_) || timeline.start([] { get().publish(); });
  if (!is_running) {
    has_table_ = false;
    has_trace_ = false;
    timeline.file.write(true);
  }
  publish();
  if (is_running) return {};
  return call.fail(cudaErrorOperatingSystem, {"cannot start a thread"});
}

/// The timeline's thread cannot wait for itself, nor a callback for a thread that calls CUDA.
inline Result<void> check_may_wait(const Timeline& timeline, const Call& call) {
  if (timeline.is_own_thread())
    return call.fail(cudaErrorNotPermitted, {"it was called from the error handler"});
  return in_callback() ? call.fail(cudaErrorNotPermitted) : Result<void>{};
}

inline Result<void> Monitor::start_trace(const Path& path, const Call& call) {
  CULVERT_DETAIL_TRY(check_may_wait(timeline, call));
  const std::scoped_lock control{control_};
  if (timeline.file.is_open())
    return call.fail(cudaErrorIllegalState, {"a trace is being written already: call stop_trace"});
  std::string name = path.string();
  if (const std::size_t at = name.find("%p"); at != std::string::npos)
    name.replace(at, 2, text({process_id()}));
  timeline.stop(false);
  Result<void> opened = timeline.file.open(name, call);
  has_trace_ = opened.has_value();
  CULVERT_DETAIL_TRY(restart_timeline(call));
  return opened;
}

inline Result<void> Monitor::stop_trace(const Call& call) {
  CULVERT_DETAIL_TRY(check_may_wait(timeline, call));
  const std::scoped_lock control{control_};
  if (!has_trace_.exchange(false)) return {};
  publish();
  timeline.stop(true);
  CULVERT_DETAIL_TRY(restart_timeline(call));
  return timeline.file.take_outcome();
}

inline Result<void> Monitor::set_timing(bool on, const Call& call) {
  CULVERT_DETAIL_TRY(check_may_wait(timeline, call));
  const std::scoped_lock control{control_};
  timeline.stop(false);
  if (on) timeline.clear_totals();
  has_table_ = on;
  return restart_timeline(call);
}

inline void Monitor::end_at_exit() {
  Monitor& self = get();
  const bool may_ask = !process().exiting && !in_callback();
  if (self.bounds_ && may_ask) self.read_guards(nullptr);
  // The program may have met the fault in a raw call, or have dropped the error.
  for (WatchedContext* each = self.contexts_; each != nullptr && self.faults_ && may_ask;
       each = each->next) {
    CUstream idle = nullptr;
    CUresult status = each->context.status();
    if (status == CUDA_SUCCESS) status = get_private_stream(each->context, idle);
    if (status == CUDA_SUCCESS)
      status = run_in(each->context, [&] { return driver().StreamQuery(idle); });
    self.report_fault(status);
  }
  if (Inspector* const deep = self.inspector_) deep->poll();
  {
    const Guard guard{self, true};
  }
  const Call call{"finishing the trace", Location::current()};
  static_cast<void>(self.stop_trace(call));  // A failure has been reported.
  static_cast<void>(self.set_timing(false, call));
}

inline void Monitor::sum_up() {
  end_at_exit();
  Monitor& self = get();
  const std::size_t count = self.reports;
  if (!self.has_checks() || (count == 0 && !self.has_seen_work_)) return;
  const std::uint64_t all = self.memory_arguments;
  const std::uint64_t unchecked = self.unchecked_arguments;
  const std::string line =
      text({"culvert: the checks made ", count, count == 1 ? " report; " : " reports; ",
            all != 0 ? (100 * unchecked + all - 1) / all : 0, "% of the ", all,
            " memory arguments could not be checked in full",
            self.inspector_ == nullptr ? "; <culvert/diagnostics/deep_checks.hpp> checks more" : "",
            "\n"});
  static_cast<void>(std::fputs(line.c_str(), stderr));
  if (count == 0 || !self.fails_) return;
  static_cast<void>(std::fflush(nullptr));
  std::_Exit(EXIT_FAILURE);
}

}  // namespace monitoring
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

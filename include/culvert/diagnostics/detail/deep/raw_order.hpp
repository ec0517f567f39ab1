#pragma once

// Tells the race model of the order that raw calls make, which CUPTI shows. Culvert's own calls are
// left out: the monitor has those that the user asked for, and the others depend on timing.

#include <culvert/diagnostics/detail/deep/cupti.hpp>
#include <culvert/diagnostics/detail/monitor.hpp>

#include <cstring>
#include <memory>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

namespace monitoring {

/// A function of the driver that makes order, or may overtake the notes of a `Replay`.
struct RawCall {
  enum class Kind : unsigned char {
    work,               ///< Makes no order.
    record,             ///< Of an event, on a stream.
    record_with_flags,  ///< The same, and flags.
    wait,               ///< Of a stream, for an event.
    wait_value,         ///< Of a stream.
    await_stream,
    await_event,
    await_context,
    await_given_context,
    copy,      ///< Returns after the default stream's earlier work.
    copy_any,  ///< The same, unless both sides are on a device.
    rows,
    box,
    copy_on,  ///< The same for its stream, if the destination is pageable.
    rows_on,
    box_on,
  };

  const char* name;
  std::uint32_t id;  ///< CUPTI's.
  Kind kind;
  bool is_per_thread = false;  ///< What a null stream means.
};

inline constexpr RawCall raw_calls[] = {
    {"cuEventRecord", 119, RawCall::Kind::record},
    {"cuEventRecord_ptsz", 441, RawCall::Kind::record, true},
    {"cuEventRecordWithFlags", 587, RawCall::Kind::record_with_flags},
    {"cuEventRecordWithFlags_ptsz", 588, RawCall::Kind::record_with_flags, true},
    {"cuStreamWaitEvent", 295, RawCall::Kind::wait},
    {"cuStreamWaitEvent_ptsz", 436, RawCall::Kind::wait, true},
    {"cuStreamWaitValue32_v2", 659, RawCall::Kind::wait_value},
    {"cuStreamWaitValue32_v2_ptsz", 660, RawCall::Kind::wait_value, true},
    {"cuStreamWaitValue64_v2", 661, RawCall::Kind::wait_value},
    {"cuStreamWaitValue64_v2_ptsz", 662, RawCall::Kind::wait_value, true},
    {"cuStreamSynchronize", 126, RawCall::Kind::await_stream},
    {"cuStreamSynchronize_ptsz", 440, RawCall::Kind::await_stream, true},
    {"cuStreamQuery", 125, RawCall::Kind::await_stream},
    {"cuStreamQuery_ptsz", 439, RawCall::Kind::await_stream, true},
    {"cuEventSynchronize", 121, RawCall::Kind::await_event},
    {"cuEventQuery", 120, RawCall::Kind::await_event},
    {"cuCtxSynchronize", 17, RawCall::Kind::await_context},
    {"cuCtxSynchronize_v2", 800, RawCall::Kind::await_given_context},
    {"cuMemcpyDtoH_v2", 278, RawCall::Kind::copy},
    {"cuMemcpyDtoH_v2_ptds", 398, RawCall::Kind::copy, true},
    {"cuMemcpyHtoD_v2", 276, RawCall::Kind::copy},
    {"cuMemcpyHtoD_v2_ptds", 397, RawCall::Kind::copy, true},
    {"cuMemcpy", 305, RawCall::Kind::copy_any},
    {"cuMemcpy_ptds", 408, RawCall::Kind::copy_any, true},
    {"cuMemcpyDtoHAsync_v2", 279, RawCall::Kind::copy_on},
    {"cuMemcpyDtoHAsync_v2_ptsz", 422, RawCall::Kind::copy_on, true},
    {"cuMemcpyAsync", 306, RawCall::Kind::copy_on},
    {"cuMemcpyAsync_ptsz", 418, RawCall::Kind::copy_on, true},
    {"cuMemcpy2D_v2", 287, RawCall::Kind::rows},
    {"cuMemcpy2D_v2_ptds", 405, RawCall::Kind::rows, true},
    {"cuMemcpy2DUnaligned_v2", 288, RawCall::Kind::rows},
    {"cuMemcpy2DUnaligned_v2_ptds", 406, RawCall::Kind::rows, true},
    {"cuMemcpy2DAsync_v2", 289, RawCall::Kind::rows_on},
    {"cuMemcpy2DAsync_v2_ptsz", 424, RawCall::Kind::rows_on, true},
    {"cuMemcpy3D_v2", 290, RawCall::Kind::box},
    {"cuMemcpy3D_v2_ptds", 407, RawCall::Kind::box, true},
    {"cuMemcpy3DAsync_v2", 291, RawCall::Kind::box_on},
    {"cuMemcpy3DAsync_v2_ptsz", 425, RawCall::Kind::box_on, true},
    {"cuStreamBatchMemOp_v2", 667, RawCall::Kind::wait_value},
    {"cuStreamBatchMemOp_v2_ptsz", 668, RawCall::Kind::wait_value, true},
    {"cuLaunchKernel", 307, RawCall::Kind::work},
    {"cuLaunchKernel_ptsz", 442, RawCall::Kind::work, true},
    {"cuLaunchKernelEx", 652, RawCall::Kind::work},
    {"cuLaunchKernelEx_ptsz", 653, RawCall::Kind::work, true},
    {"cuLaunchCooperativeKernel", 477, RawCall::Kind::work},
    {"cuLaunchCooperativeKernel_ptsz", 478, RawCall::Kind::work, true},
    {"cuGraphLaunch", 514, RawCall::Kind::work},
    {"cuGraphLaunch_ptsz", 515, RawCall::Kind::work, true},
    {"cuLaunchHostFunc", 527, RawCall::Kind::work},
    {"cuLaunchHostFunc_ptsz", 528, RawCall::Kind::work, true},
    {"cuMemcpyHtoDAsync_v2", 277, RawCall::Kind::work},
    {"cuMemcpyHtoDAsync_v2_ptsz", 421, RawCall::Kind::work, true},
    {"cuMemcpyDtoDAsync_v2", 281, RawCall::Kind::work},
    {"cuMemcpyDtoDAsync_v2_ptsz", 423, RawCall::Kind::work, true},
    {"cuMemsetD8Async", 216, RawCall::Kind::work},
    {"cuMemsetD8Async_ptsz", 428, RawCall::Kind::work, true},
    {"cuMemsetD32Async", 220, RawCall::Kind::work},
    {"cuMemsetD32Async_ptsz", 430, RawCall::Kind::work, true},
};

/// Its calls take the monitor's lock.
class RawOrder {
 public:
  /// `after_wait` is called when a raw call has waited.
  RawOrder(Monitor& monitor, Inspector& after_wait) noexcept
      : monitor_(monitor), inspector_(after_wait) {}

  [[nodiscard]] bool is_seen() const noexcept { return is_seen_; }

  /// The driver is loaded. Only the first call after a `stop` tries.
  void start() {
    if (has_tried_.load(std::memory_order_acquire)) return;
    const std::scoped_lock lock{mutex_};
    if (has_tried_) return;
    List<std::uint32_t> ids;
    for (const RawCall& call : raw_calls) ids.push_back(call.id);
    const char* const obstacle = cupti_.subscribe(&hear, this, ids);
    if (obstacle == nullptr) mark_own_calls();
    is_seen_ = obstacle == nullptr;
    const Monitor::Guard guard{monitor_};
    monitor_.findings().blind_spot =
        obstacle == nullptr
            ? ""
            : text({"\n    order made by raw calls was not seen, so declare any: ", obstacle});
    has_tried_.store(true, std::memory_order_release);
  }

  /// Leaves CUPTI to a profiler.
  void stop() {
    const std::scoped_lock lock{mutex_};
    is_seen_ = has_tried_ = false;
    cupti_.unsubscribe();
  }

 private:
  using Kind = RawCall::Kind;

  /// What a wait on the host will have shown to be done.
  struct Awaited {
    List<Ref<ClockSnapshot>> snapshots;
  };

  struct ThisThread {
    bool is_inside = false;  ///< In a call of Culvert's, or in `hear`.
    Awaited* awaited = nullptr;
  };

  static ThisThread& thread() noexcept {
    static thread_local ThisThread own;
    return own;
  }

  template <auto Function, class... Args>
  static CUresult CUDAAPI call_unheard(Args... args) noexcept {
    const Setting inside{thread().is_inside, true};
    return (unmarked().load()->*Function)(args...);
  }

  static std::atomic<const Driver*>& unmarked() noexcept {
    static std::atomic<const Driver*> table{nullptr};
    return table;
  }

  template <auto... Functions>
  static void mark(Driver& table) noexcept {
    ((table.*Functions = call_unheard<Functions>), ...);
  }

  /// Replaces the table of driver functions as a whole, since other threads may be reading it.
  static void mark_own_calls() {
    if (unmarked() != nullptr) return;
    unmarked() = &driver();
    auto* const table = new Driver{driver()};
    mark<&Driver::EventRecord, &Driver::EventRecordWithFlags, &Driver::StreamWaitEvent,
         &Driver::EventQuery, &Driver::EventSynchronize, &Driver::StreamQuery,
         &Driver::StreamSynchronize, &Driver::CtxSynchronize, &Driver::MemcpyDtoHAsync,
         &Driver::MemcpyAsync, &Driver::Memcpy2DAsync, &Driver::Memcpy3DAsync,
         &Driver::StreamBatchMemOp>(*table);
    process().driver = table;
  }

  static void CUDAAPI hear(void* self, int /*domain*/, std::uint32_t id,
                           const void* data) noexcept {
    if (thread().is_inside || process().exiting || this_thread().in_callback) return;
    auto& order = *static_cast<RawOrder*>(self);
    if (!order.is_seen_ || &order.monitor_ != &Monitor::get()) return;
    RawCallListener::own().tell();
    const Setting inside{thread().is_inside, true};
    const PostponedReleases postponed;
    for (const RawCall& call : raw_calls) {
      if (call.id == id && call.kind != Kind::work)
        order.take(call, *static_cast<const CuptiCall*>(data));
    }
  }

  /// Every parameter that matters here is a word.
  template <class T>
  static T parameter(const CuptiCall& seen, std::size_t index) noexcept {
    T value{};
    std::memcpy(static_cast<void*>(&value), static_cast<const char*>(seen.parameters) + 8 * index,
                sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    return value;
  }

  void take(const RawCall& call, const CuptiCall& seen) {
    const bool is_hosts = call.kind >= Kind::await_stream;
    if (seen.is_exit == 0) {
      delete std::exchange(thread().awaited, nullptr);
      // Only the work from before a wait counts as reached.
      if (is_hosts && monitor_.checks_races())
        thread().awaited = new Awaited{awaited_by(call, seen)};
      return;
    }
    const std::unique_ptr<const Awaited> awaited{std::exchange(thread().awaited, nullptr)};
    if (*seen.status != CUDA_SUCCESS)
      return monitor_.report_fault(*seen.status);  // An abort may follow.
    if (!is_hosts) return monitor_.checks_races() ? order(call, seen) : void();
    inspector_.poll();
    const Monitor::Guard guard{monitor_, true};
    for (std::size_t i = 0; awaited && i != awaited->snapshots.size(); ++i)
      monitor_.model().learn(*awaited->snapshots[i]);
  }

  static CUstream name_stream(CUstream stream, const RawCall& call) noexcept {
    if (stream != nullptr) return stream;
    return call.is_per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  }

  /// Null if it is capturing, when `capture` is set, or if CUDA does not know it.
  Ref<WatchedStream> find_stream(CUstream stream, cuuint64_t& capture) {
    CUstreamCaptureStatus status{};
    CUcontext handle = nullptr;
    if (driver().StreamIsCapturing(stream, &status) != CUDA_SUCCESS) return {};
    if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
      driver().StreamGetCaptureInfo(stream, &status, &capture, nullptr, nullptr, nullptr, nullptr);
    if (status != CU_STREAM_CAPTURE_STATUS_NONE ||
        driver().StreamGetCtx(stream, &handle) != CUDA_SUCCESS)
      return {};
    const Result<Context*> context = find_context(handle, {"", Location::current()});
    return context ? monitor_.find_watched_stream(**context, stream) : Ref<WatchedStream>{};
  }

  void order(const RawCall& call, const CuptiCall& seen) {
    const bool records = call.kind == Kind::record || call.kind == Kind::record_with_flags;
    CUstream stream = name_stream(parameter<CUstream>(seen, records ? 1 : 0), call);
    Step step{records                   ? Step::Kind::record
              : call.kind == Kind::wait ? Step::Kind::wait
                                        : Step::Kind::wait_unseen};
    if (call.kind != Kind::wait_value)
      step.number = parameter<std::uint64_t>(seen, records ? 0 : 1);
    const bool is_external = (call.kind == Kind::record_with_flags || call.kind == Kind::wait) &&
                             parameter<unsigned>(seen, 2) != 0;

    cuuint64_t capture_id = 0;
    const Ref<WatchedStream> watched = find_stream(stream, capture_id);
    const Ref<CaptureState> capture =
        capture_id != 0 ? CaptureState::find(capture_id) : Ref<CaptureState>{};
    const Monitor::Guard guard{monitor_};
    if (watched) {
      monitor_.model().begin(*watched);
      monitor_.model().add(*watched, step);
    } else if (records && (is_external || capture_id == 0)) {
      monitor_.model().distrust(step.number);
    } else if (capture && !is_external) {
      CaptureRaces& own = monitor_.races_of(*capture);
      own.branches.add(own.branch_of(stream, call.kind == Kind::wait), step);
    }
  }

  /// One side of a copy of rows or of a box.
  static UnownedMemory side_of(CUmemorytype type, const void* host, CUdeviceptr device) {
    if (type == CU_MEMORYTYPE_HOST) return ask_about(host);
    return type == CU_MEMORYTYPE_UNIFIED ? ask_about(to_pointer(device))
                                         : UnownedMemory{0, false, true};
  }

  template <class Description>
  static bool blocks(const Description* copy, bool has_stream) {
    if (copy == nullptr) return false;
    const UnownedMemory to = side_of(copy->dstMemoryType, copy->dstHost, copy->dstDevice);
    return has_stream
               ? to.is_pageable
               : !to.is_on_device ||
                     !side_of(copy->srcMemoryType, copy->srcHost, copy->srcDevice).is_on_device;
  }

  /// Whether the call returns only after earlier work.
  static bool blocks(const RawCall& call, const CuptiCall& seen) {
    const auto ask = [&seen](std::size_t index) {
      return ask_about(parameter<const void*>(seen, index));
    };
    switch (call.kind) {
      case Kind::copy_any: return !ask(0).is_on_device || !ask(1).is_on_device;
      case Kind::copy_on: return ask(0).is_pageable;
      case Kind::rows:
      case Kind::rows_on:
        return blocks(parameter<const CUDA_MEMCPY2D*>(seen, 0), call.kind == Kind::rows_on);
      case Kind::box:
      case Kind::box_on:
        return blocks(parameter<const CUDA_MEMCPY3D*>(seen, 0), call.kind == Kind::box_on);
      default: return true;
    }
  }

  List<Ref<ClockSnapshot>> awaited_by(const RawCall& call, const CuptiCall& seen) {
    if (!blocks(call, seen)) return {};
    Ref<WatchedStream> watched;
    int device = -1;
    if (call.kind == Kind::await_context || call.kind == Kind::await_given_context) {
      CUcontext handle =
          call.kind == Kind::await_given_context ? parameter<CUcontext>(seen, 0) : nullptr;
      if (handle == nullptr) driver().CtxGetCurrent(&handle);
      if (handle == nullptr) return {};
      if (const Result<Context*> context = find_context(handle, {"", Location::current()}))
        device = (*context)->device;
    } else if (call.kind != Kind::await_event) {
      cuuint64_t capture_id = 0;
      CUstream stream = nullptr;
      if (call.kind == Kind::await_stream) stream = parameter<CUstream>(seen, 0);
      if (call.kind >= Kind::copy_on)
        stream = parameter<CUstream>(seen, call.kind == Kind::copy_on ? 3 : 1);
      watched = find_stream(name_stream(stream, call), capture_id);
    }

    List<Ref<ClockSnapshot>> snapshots;
    const Monitor::Guard guard{monitor_};
    RaceModel& model = monitor_.model();
    if (watched) {
      model.begin(*watched);
      snapshots.push_back(model.snapshot(*watched));
    }
    ClockSnapshot* const recorded = call.kind == Kind::await_event
                                        ? model.recorded(parameter<std::uint64_t>(seen, 0))
                                        : nullptr;
    const bool is_unseen = !ClockSnapshot::is_trusted(recorded, false);
    if (recorded != nullptr && !is_unseen) snapshots.push_back(Ref<ClockSnapshot>{recorded});
    for (std::size_t i = 0; (is_unseen || device >= 0) && i != model.streams().size(); ++i) {
      ModelStream& each = *model.streams()[i];
      if (is_unseen ? each.held.empty() : each.device == device)
        snapshots.push_back(model.snapshot(each));
    }
    return snapshots;
  }

  Monitor& monitor_;
  Inspector& inspector_;
  std::mutex mutex_;
  Cupti cupti_;
  std::atomic<bool> has_tried_{false};
  std::atomic<bool> is_seen_{false};
};

}  // namespace monitoring

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

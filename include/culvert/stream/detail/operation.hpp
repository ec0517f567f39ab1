#pragma once

// The full path by which work reaches a target. It makes the context current, notices captures,
// tracks what the work uses, and tells a capture or a recorder about failures.

#include <culvert/core/detail/function_ref.hpp>
#include <culvert/core/detail/open_round.hpp>
#include <culvert/lifetime/detail/host_order.hpp>
#include <culvert/lifetime/detail/reclaim.hpp>
#include <culvert/lifetime/detail/residence.hpp>
#include <culvert/stream/detail/capture_state.hpp>
#include <culvert/stream/recorder.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

/// A stream for the length of one call, with its context current.
class StreamAccess {
 public:
  StreamAccess(const Sink& sink, const Call& the_call) noexcept;
  ~StreamAccess();
  StreamAccess(const StreamAccess&) = delete;
  StreamAccess& operator=(const StreamAccess&) = delete;

  /// Succeeds in a capture too, even an invalidated one, where `context` may stay null.
  Result<void> open();

  /// For calls that wait for or query the stream. Refuses during a capture, which stays valid.
  Result<void> open_outside_capture();

  [[nodiscard]] bool is_capturing() const noexcept {
    return capture_status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  const Call call;
  CUstream const stream;
  Lane* lane;  ///< Null only for a borrowed stream that is capturing.
  Context* context = nullptr;
  CUstreamCaptureStatus capture_status = CU_STREAM_CAPTURE_STATUS_NONE;

 private:
  Result<void> open_borrowed();

  ContextScope scope_;
  LaneUser borrowed_;
};

/// Where the next node of a capture goes. Valid until the next call on the stream.
struct CaptureEdge {
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* data = nullptr;
  std::size_t count = 0;
};

class Operation : public StreamAccess {
 public:
  Operation(const Target& target, const char* name) noexcept;
  ~Operation();

  Result<void> begin();

  /// Whether the work runs later, perhaps often, and not in the order of this call.
  [[nodiscard]] bool is_deferred() const noexcept { return recorder != nullptr || is_capturing(); }

  /// Whether `admit` would have nothing to do. A cheap test for long lists.
  [[nodiscard]] bool has_admitted(const Tracked* owner) const noexcept;

  /// Keeps `owner`, which may be null, alive for the work that follows. Not for a recorder.
  Result<void> admit(Tracked* owner);
  Result<void> admit(std::span<const Use> uses);

  /// Keeps `block`, which the work may or may not use, alive. Orders nothing. Not for a recorder.
  void keep(Tracked& block);
  /// Calls `keep` for the blocks that the work reaches by address alone.
  void keep_found(const Footprint& footprint);
  void keep_at(const void* address);

  /// Enqueues `work`, or has the recorder note it.
  template <class Work>
  Result<void> submit(const Work& work, const Footprint& footprint) {
    if (recorder != nullptr) {
      for (const Use& use : footprint.uses) {
        if (is_lacking(use.owner)) return explain_lack(use.owner, call);
      }
      if constexpr (std::is_same_v<Work, CopyWork> || std::is_same_v<Work, FillWork>) {
        CULVERT_DETAIL_TRY(check_reach(footprint.uses, Accessor::transfer, *context, call));
      }
      watch(work, &footprint);
      recorder->take(work, footprint);
      return {};
    }
    for (const Use& use : footprint.uses) CULVERT_DETAIL_TRY(admit(use.owner));
    keep_found(footprint);
    watch(work, &footprint);
    const Result<void> outcome = enqueue(work);
    return outcome ? Result<void>{} : explain(outcome.error(), footprint);
  }

  /// Runs `body`, whose calls can be captured, on the stream. A recorder captures it.
  Result<void> submit_raw(const Footprint& footprint, RawBody body,
                          RawCaller caller = RawCaller::library,
                          const CallIdentity* identity = nullptr);

  /// Whether `finish` leaves a fence on a foreign stream. It does once a block was admitted. Going
  /// without is for a caller that holds those blocks, and admits them again in a later operation.
  void set_fenced(bool fenced) noexcept { tracked_ = fenced; }

  /// Enqueues `work`, whose uses have been admitted. Not for a recorder.
  template <class Work>
  Result<void> enqueue(const Work& work) {
    if constexpr (requires { work.owner; }) CULVERT_DETAIL_TRY(admit(work.owner));
    if constexpr (std::is_same_v<Work, KernelWork>) {
      if (capture && (work.shape.options & LaunchShape::prioritized) != 0)
        capture->root().prioritized = true;
    }
    if constexpr (std::is_same_v<Work, CopyWork>) CULVERT_DETAIL_TRY(await_source(work));
    CULVERT_DETAIL_TRY(call(detail::with_reclaim([&] { return issue(work, stream); })));
    if constexpr (std::is_same_v<Work, HostWork>) return note_host_work();
    return {};
  }

  /// Tells the watcher, if there is one, what is about to be enqueued or noted. `submit` and
  /// `admit` with uses do that by themselves.
  void watch(const Deed& deed);
  /// Without a footprint, `work` is the next step of the round that the watcher was told of.
  template <class Work>
  void watch(const Work& work, const Footprint* footprint) {
    if constexpr (std::is_same_v<Work, HostWork>) {
      watch({Deed::Kind::host, work.closure, footprint});
    } else {
      watch({std::is_same_v<Work, KernelWork> ? Deed::Kind::kernel
             : std::is_same_v<Work, CopyWork> ? Deed::Kind::copy
             : std::is_same_v<Work, FillWork> ? Deed::Kind::fill
                                              : Deed::Kind::raw,
             &work, footprint});
    }
  }

  /// Call it after work that may write pageable memory: see host_order.hpp.
  Result<void> note_host_work() const;
  /// This stream, as host_order.hpp identifies it.
  [[nodiscard]] Follower follower() const noexcept { return Follower::of(*context, stream); }
  [[nodiscard]] bool may_follow_host_work() const noexcept {
    return may_have_host_work() && !is_deferred();
  }
  /// Call it after a wait for `from`, to inherit the host work ahead of that. The default stands
  /// for a wait that may be behind any stream.
  void follow(const Follower& from = {}) const noexcept {
    if (may_follow_host_work()) pass_host_work(from, follower());
  }
  /// Notes that the capture or round has a copy whose pageable source CUDA reads at the launch.
  void note_pageable_source() const noexcept;
  /// Blocks until the host work that is ahead on the stream is done.
  Result<void> await_host_work() const;
  /// Whether the capture or the round already has host work.
  [[nodiscard]] bool is_behind_deferred_host_work() const noexcept;

  /// Blocks until work enqueued now would start, so that the host can do that work itself. It waits
  /// on an event, which also respects the order that the legacy stream imposes.
  Result<void> await_turn() const;

  /// Tells the recorder of a buffer that was just made on it.
  void note_allocation(Tracked& block) const { recorder->note_allocation(block); }

  /// Names a buffer out of the stream's reach, where the driver says only "invalid argument".
  CULVERT_DETAIL_COLD Error explain(const Error& error, const Footprint& footprint) const;

  /// The first failure in the recorder's round.
  [[nodiscard]] const Result<void>& round_outcome() const noexcept { return recorder->outcome_; }

  Result<CaptureEdge> capture_edge();

  /// Call it whatever `begin` returned.
  void finish(const Result<void>& outcome);

  Recorder* const recorder;
  Ref<CaptureState> capture;
  Ref<Attachment> watched;

 private:
  Result<void> join_capture();

  /// If the source is pageable, CUDA reads it now, so this waits for host work that may write it.
  Result<void> await_source(const CopyWork& work) const;

  /// Ends a capture whose `Capture` is gone, or else fails: work enqueued in it would never run.
  CULVERT_DETAIL_COLD Result<void> leave_abandoned_capture();

  CULVERT_DETAIL_COLD void note_failure(const Error& error);

  List<Ref<Block>> held_;  ///< What must not be released before `finish` has noted its use.
  bool tracked_ = false;
};

using OperationBody = FunctionRef<Result<void>(Operation&)>;

/// Runs `body` for a target that may be a recorder.
Result<void> submit_to(const Target& target, const char* name, OperationBody body);

/// The same for the stream of a round that began in `home`. A default stream's handle means that
/// stream only while `home` is current.
Result<void> submit_in(const Context& home, const Target& target, const char* name,
                       OperationBody body);

/// Runs `body`, which calls the driver itself. A recorder first enqueues what it has noted, and
/// `body` then gets its stream.
Result<void> enqueue_on(const Target& target, const char* name, OperationBody body);

/// Blocks until the host work that is queued on the stream of `target` is done, so that the host
/// can read what it wrote. Does nothing in a capture.
Result<void> await_host_work(const Target& target, const char* name);

/// Returns `error`, found before anything was enqueued, and fails the target's capture or round.
CULVERT_DETAIL_COLD Error refuse(const Target& target, const Error& error);

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/stream/detail/operation.ipp>
#endif

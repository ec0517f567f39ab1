#pragma once

#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/lifetime/detail/residence.hpp>
#include <culvert/stream/detail/operation.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

CULVERT_DETAIL_BODY StreamAccess::StreamAccess(const Sink& sink, const Call& the_call) noexcept
    : call(the_call), stream(sink.stream), lane(sink.lane) {}
CULVERT_DETAIL_INLINE StreamAccess::~StreamAccess() = default;

CULVERT_DETAIL_BODY Result<void> StreamAccess::open() {
  if (lane == nullptr || !lane->is_owned()) return open_borrowed();
  context = &lane->stream_context;
  CULVERT_DETAIL_TRY(call(scope_.enter(context->handle)));
  return lane->may_be_capturing() ? call(driver().StreamIsCapturing(stream, &capture_status))
                                  : Result<void>{};
}

CULVERT_DETAIL_BODY Result<void> StreamAccess::open_outside_capture() {
  catch_up(stream);
  CULVERT_DETAIL_TRY(open());
  if (is_capturing()) return call.refused_in_capture();
  return {};
}

CULVERT_DETAIL_BODY Result<void> StreamAccess::open_borrowed() {
  if (stream == nullptr) return call.moved_from("stream");
  CULVERT_DETAIL_TRY(load_driver(call));
  if (is_default_stream(stream)) {
    CULVERT_DETAIL_ASSIGN(context, current_context(call));
    CULVERT_DETAIL_TRY(call(scope_.enter(context->handle)));
  } else if (in_callback()) {
    return call.fail(cudaErrorNotPermitted);
  }
  CULVERT_DETAIL_TRY(call(driver().StreamIsCapturing(stream, &capture_status)));
  if (capture_status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) return {};
  if (is_capturing()) {
    CULVERT_DETAIL_ASSIGN(context, context_of(stream, call));
  } else {
    CULVERT_DETAIL_ASSIGN(borrowed_, borrow_lane(stream, call));
    lane = borrowed_.get();
    context = &lane->stream_context;
  }
  return call(scope_.enter(context->handle));
}

CULVERT_DETAIL_BODY Operation::Operation(const Target& target, const char* name) noexcept
    : StreamAccess(Internals::sink(target), {name, target.location()}),
      recorder(Internals::sink(target).recorder) {}
CULVERT_DETAIL_INLINE Operation::~Operation() = default;

CULVERT_DETAIL_BODY Result<void> Operation::begin() {
  if (recorder != nullptr) {
    context = recorder->context_;
    if (context != nullptr) return {};
    return call.fail(cudaErrorIllegalState, {"the Recorder's round is over"});
  }
  catch_up(stream);
  CULVERT_DETAIL_TRY(open());
  if (is_capturing()) CULVERT_DETAIL_TRY(join_capture());
  if (capture && capture->root().abandoned) CULVERT_DETAIL_TRY(leave_abandoned_capture());
  return capture ? Result<void>{} : call(lane->seal_births());
}

CULVERT_DETAIL_BODY bool Operation::has_admitted(const Tracked* owner) const noexcept {
  return owner == nullptr ||
         (!is_lacking(owner) && !capture && !lane->is_foreign() && owner->knows(*lane));
}

CULVERT_DETAIL_BODY Result<void> Operation::admit(Tracked* owner) {
  if (owner == nullptr) return {};
  if (is_lacking(owner)) return explain_lack(owner, call, "buffer or other owner");
  if (owner->is_proxy) {
    auto& proxy = static_cast<Proxy&>(*owner);
    const std::size_t first = held_.size();
    proxy.resolve(proxy, held_);
    for (std::size_t i = first; i < held_.size(); ++i) {
      CULVERT_DETAIL_TRY(admit(static_cast<Tracked*>(held_[i].get())));
    }
    return {};
  }
  if (capture) return capture->use(*owner, stream, call);
  tracked_ = true;
  return call(owner->use_on(*lane, stream));
}

CULVERT_DETAIL_BODY Result<void> Operation::admit(std::span<const Use> uses) {
  for (const Use& use : uses) CULVERT_DETAIL_TRY(admit(use.owner));
  const Footprint footprint{uses};
  keep_found(footprint);
  watch({Deed::Kind::raw, nullptr, &footprint});
  return {};
}

CULVERT_DETAIL_BODY void Operation::watch(const Deed& deed) {
  if (Watcher* const watching = watcher()) watching->see(*this, deed);
}

CULVERT_DETAIL_BODY Result<void> Operation::submit_raw(const Footprint& footprint, RawBody body,
                                                       RawCaller caller,
                                                       const CallIdentity* identity) {
  for (const Use& use : footprint.uses) {
    if (is_lacking(use.owner)) return explain_lack(use.owner, call, "buffer or other owner");
    if (recorder == nullptr) CULVERT_DETAIL_TRY(admit(use.owner));
  }
  bool returned = false;
  const ScopeExit unwind{[&] {
    if (!returned) finish(call.fail(cudaErrorUnknown, {"its body threw an exception"}));
  }};
  Result<void> outcome;
  if (recorder != nullptr) {
    outcome = recorder->note({body, caller, identity}, footprint, *this);
  } else {
    keep_found(footprint);
    tracked_ = true;  // A library's handle is used without being named.
    if (caller != RawCaller::culvert && lane != nullptr && lane->is_owned()) lane->expose();
    watch({Deed::Kind::raw, nullptr, &footprint});
    outcome = body(stream);
  }
  returned = true;
  return outcome;
}

CULVERT_DETAIL_BODY void Operation::keep(Tracked& block) {
  if (capture) {
    capture->keep_found(block);
  } else {
    tracked_ = true;
    if (!block.is_kept_by(*lane)) block.keep_for(*lane);
  }
}

CULVERT_DETAIL_BODY void Operation::keep_found(const Footprint& footprint) {
  if (!footprint.has_addresses()) return;
  const std::size_t first = held_.size();
  find_blocks(footprint, [&](Tracked& block) {
    if (!capture && block.is_kept_by(*lane)) {
      tracked_ = true;
    } else if (block.try_retain()) {
      held_.push_back(Ref<Block>::adopt(&block));
    }
  });
  for (std::size_t i = first; i < held_.size(); ++i) keep(static_cast<Tracked&>(*held_[i]));
}

CULVERT_DETAIL_BODY void Operation::keep_at(const void* address) {
  const Use use{address};
  keep_found({{&use, 1}});
}

CULVERT_DETAIL_BODY Result<void> Operation::note_host_work() const {
  if (recorder != nullptr) {
    recorder->has_host_work_ = true;
  } else if (capture) {
    capture->root().has_host_work = true;
  } else {
    return call(detail::note_host_work(*context, stream));
  }
  return {};
}

CULVERT_DETAIL_BODY bool Operation::is_behind_deferred_host_work() const noexcept {
  return recorder != nullptr ? recorder->has_host_work_ : capture && capture->root().has_host_work;
}

inline Result<void> block_on_fences(const List<Ref<Fence>>& fences, const Call& call) {
  const RelaxedScope relaxed;
  for (const Ref<Fence>& fence : fences)
    CULVERT_DETAIL_TRY(call(driver().EventSynchronize(fence->event())));
  return {};
}

CULVERT_DETAIL_BODY void Operation::note_pageable_source() const noexcept {
  if (recorder != nullptr) {
    recorder->has_pageable_source_ = true;
  } else {
    capture->root().has_pageable_source = true;
  }
}

CULVERT_DETAIL_BODY Result<void> Operation::await_host_work() const {
  return may_follow_host_work() ? block_on_fences(host_work_ahead(follower()), call)
                                : Result<void>{};
}

CULVERT_DETAIL_BODY Result<void> Operation::await_source(const CopyWork& work) const {
  if (!may_have_host_work() || work.direction != CopyDirection::unknown || is_capturing())
    return {};
  const List<Ref<Fence>> ahead = host_work_ahead(follower());
  if (ahead.empty()) return {};
  CULVERT_DETAIL_ASSIGN(const PointerFacts source, inspect(work.source, call));
  return source.residence == Residence::pageable ? block_on_fences(ahead, call) : Result<void>{};
}

CULVERT_DETAIL_BODY Result<void> await_host_work(const Target& target, const char* name) {
  if (Internals::sink(target).recorder == nullptr) catch_up(Internals::sink(target).stream);
  if (!may_have_host_work()) return {};
  StreamAccess access{Internals::sink(target), {name, target.location()}};
  CULVERT_DETAIL_TRY(access.open());
  if (access.is_capturing()) return {};
  return block_on_fences(host_work_ahead(Follower::of(*access.context, access.stream)),
                         access.call);
}

CULVERT_DETAIL_BODY Result<void> Operation::await_turn() const {
  const RelaxedScope relaxed;
  WatchedWait wait{{this}, call};
  Ref<Fence> turn;
  CULVERT_DETAIL_TRY(call(Fence::record(*context, stream, turn)));
  return call(wait(driver().EventSynchronize(turn->event())));
}

CULVERT_DETAIL_BODY Result<CaptureEdge> Operation::capture_edge() {
  if (!is_capturing())
    return call.fail(cudaErrorIllegalState, {"the stream is not being captured"});
  CaptureEdge edge;
  CULVERT_DETAIL_TRY(call(driver().StreamGetCaptureInfo(
      stream, &capture_status, &edge.id, &edge.graph, &edge.nodes, &edge.data, &edge.count)));
  if (edge.graph == nullptr) return call.fail(cudaErrorStreamCaptureInvalidated);
  return edge;
}

CULVERT_DETAIL_BODY void Operation::finish(const Result<void>& outcome) {
  if (watched || (capture && watcher() != nullptr))
    former_watcher().finish(*this, outcome.has_value());
  if (context != nullptr && lane != nullptr && !is_deferred()) {
    lane->note_work(stream, tracked_);
    // Legacy-stream work puts every blocking stream behind the host work of any one of them.
    if (stream == CU_STREAM_LEGACY && may_follow_host_work()) follow(follower());
  }
  if (recorder != nullptr) {
    if (!outcome) recorder->note_failure(outcome.error());
    recorder->end_declaration();
  } else if (!outcome) {
    note_failure(outcome.error());
  } else {
    sweep_sometimes();
  }
}

CULVERT_DETAIL_BODY Result<void> Operation::join_capture() {
  CULVERT_DETAIL_ASSIGN(const CaptureEdge edge, capture_edge());
  CULVERT_DETAIL_TRY(call(CaptureState::join(edge.id, edge.graph, capture)));
  if (lane != nullptr) capture->keep_companions(*lane);
  return {};
}

CULVERT_DETAIL_BODY Result<void> Operation::leave_abandoned_capture() {
  capture.reset();
  sweep(Sweep::unqueued);
  CULVERT_DETAIL_TRY(open());
  if (!is_capturing()) return {};
  return call.fail(cudaErrorIllegalState,
                   {"the stream's Capture was destroyed, but cannot end before its Enqueues "
                    "have, or on another thread than its own"});
}

CULVERT_DETAIL_BODY Error Operation::explain(const Error& error, const Footprint& footprint) const {
  if (error != cudaErrorInvalidValue) return error;
  const Result<void> reached = check_reach(footprint.uses, Accessor::transfer, *context, call);
  return reached ? error : reached.error();
}

CULVERT_DETAIL_BODY void Operation::note_failure(const Error& error) {
  // If the stream could not be asked, the work was meant for this thread's capture, if any.
  if (!capture && !in_callback() && this_thread().capture != 0 &&
      (lane == nullptr || is_capturing() || lane->is_capturing())) {
    capture = CaptureState::find(this_thread().capture);
  }
  if (capture) capture->note_failure(error);
}

CULVERT_DETAIL_BODY Error refuse(const Target& target, const Error& error) {
  const Setting<OpenRound*> aside{this_thread().round, nullptr};  // Nothing is enqueued.
  Operation operation{target, ""};
  static_cast<void>(operation.begin());
  operation.finish(error);
  return error;
}

CULVERT_DETAIL_BODY Result<void> submit_to(const Target& target, const char* name,
                                           OperationBody body) {
  Operation operation{target, name};
  Result<void> outcome = operation.begin();
  if (outcome) outcome = body(operation);
  operation.finish(outcome);
  return outcome;
}

CULVERT_DETAIL_BODY Result<void> submit_in(const Context& home, const Target& target,
                                           const char* name, OperationBody body) {
  ContextScope scope;
  if (is_default_stream(Internals::sink(target).stream))
    CULVERT_DETAIL_TRY(Call{name, target.location()}(scope.enter(home.handle)));
  return submit_to(target, name, body);
}

CULVERT_DETAIL_BODY Result<void> enqueue_on(const Target& target, const char* name,
                                            OperationBody body) {
  return submit_to(target, name, [&](Operation& operation) -> Result<void> {
    if (operation.recorder == nullptr) return body(operation);
    catch_up(operation.stream);
    CULVERT_DETAIL_TRY(operation.round_outcome());
    const Sink direct{operation.stream, operation.lane};
    return submit_in(*operation.context, Internals::make<Target>(direct, target.location()), name,
                     body);
  });
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#pragma once

#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/stream/enqueue.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

namespace detail {

CULVERT_DETAIL_COLD inline Error refuse_other_thread(const Call& call) {
  return call.fail(cudaErrorIllegalState,
                   {"an Enqueue on the per-thread stream must stay on the thread that began it"});
}

}  // namespace detail

CULVERT_DETAIL_BODY bool Enqueue::has_left_its_stream() const noexcept {
  return detail::Internals::sink(stream_).stream == CU_STREAM_PER_THREAD &&
         current_.began_on_another_thread();
}

CULVERT_DETAIL_BODY Result<bool> detail::prepare_deleter(ReleaseMode mode, bool in_capture,
                                                         const Call& call) {
  if (mode != ReleaseMode::when_idle && mode != ReleaseMode::blocking) {
    return call.invalid({"a deleter is given no stream: use ReleaseMode::when_idle or blocking"});
  }
  const bool blocks = mode == ReleaseMode::blocking;
  blocks ? sweep_if_crowded() : sweep(Sweep::quick);
  if (blocks && !in_capture) sweep_if_crowded(Sweep::everything);
  return blocks;
}

CULVERT_DETAIL_BODY Result<Enqueue> Enqueue::begin(const Target& target,
                                                   std::span<const Use> uses) {
  Enqueue scope{target};
  CULVERT_DETAIL_TRY(detail::enqueue_on(
      target, "Enqueue::begin", [&](detail::Operation& operation) -> Result<void> {
        if (operation.capture && !operation.capture->pin()) {
          return operation.call.fail(cudaErrorIllegalState, {"the stream's capture is ending"});
        }
        scope.open_ = true;
        detail::count_scope(operation.stream, 1);
        scope.context_ = operation.context;
        scope.capture_ = operation.capture;
        if (!operation.capture) {
          scope.lane_ = detail::LaneUser{detail::Ref<detail::Lane>{operation.lane}};
          ++operation.lane->open_enqueues;
        }
        return scope.admit_in(operation, uses);
      }));
  if (const CUresult status = scope.current_.begin(*scope.context_)) {
    return detail::refuse(target,
                          detail::Call{"Enqueue::begin", target.location()}(status).error());
  }
  return scope;
}

CULVERT_DETAIL_BODY Result<Enqueue> Enqueue::begin(const Target& target,
                                                   std::initializer_list<Use> uses) {
  return begin(target, std::span{uses.begin(), uses.size()});
}

CULVERT_DETAIL_BODY Enqueue::~Enqueue() {
  if (detail::process().exiting) return;
  const Result<void> ended = end(where_);
  if (!ended && !ended.error().is_sticky() && ended.error() != cudaErrorNotPermitted) {
    report_error(ended.error());
  }
}

CULVERT_DETAIL_BODY Result<void> Enqueue::admit(const Use& use, Location where) {
  detail::ContextScope scope;  // A default stream is that of the current context.
  if (open_) static_cast<void>(scope.enter(context_->handle));
  return detail::enqueue_on({*this, where}, "Enqueue::admit", [&](detail::Operation& operation) {
    return admit_in(operation, {&use, 1});
  });
}

CULVERT_DETAIL_BODY Result<void> Enqueue::end(Location where) {
  if (!std::exchange(open_, false)) return {};
  detail::count_scope(detail::Internals::sink(stream_).stream, -1);
  const detail::ScopeExit restore{[this] { current_.end(); }};
  if (const auto capture = std::move(capture_)) {
    capture->unpin();
    detail::sweep(detail::Sweep::unqueued);  // Ends a Capture that was destroyed meanwhile.
    return {};
  }
  detail::ContextScope scope;
  static_cast<void>(scope.enter(context_->handle));
  Result<void> outcome;
  if (has_left_its_stream()) {
    outcome = detail::refuse_other_thread({"Enqueue::end", where});
  } else if (!admitted_.empty()) {
    outcome = detail::enqueue_on({stream_, where}, "Enqueue::end",
                                 [&](detail::Operation& operation) { return mark(operation); });
  }
  if (!outcome && !outcome.error().is_sticky()) outlast_unfenced_work();
  for (const Admitted& entry : admitted_) {
    if (entry.owner && entry.owner->is_proxy)
      static_cast<detail::Proxy&>(*entry.owner).leave_scope();
  }
  --lane_.get()->open_enqueues;
  admitted_.clear();
  lane_ = {};
  return outcome;
}

CULVERT_DETAIL_BODY std::string culvert_describe(const Enqueue& scope) {
  return scope.open_ ? detail::text({"Enqueue(on ", to_string(scope.stream_), ")"})
                     : "Enqueue(ended)";
}

CULVERT_DETAIL_BODY Result<void> Enqueue::admit_in(detail::Operation& operation,
                                                   std::span<const Use> uses) {
  if (has_left_its_stream()) return detail::refuse_other_thread(operation.call);
  if (operation.capture) return operation.admit(uses);
  const std::size_t first = admitted_.size();
  detail::find_blocks({uses}, [this](detail::Tracked& block) {
    if (block.try_retain())
      admitted_.push_back({detail::Ref<detail::Tracked>::adopt(&block), Access::keep, true});
  });
  for (std::size_t i = first; i < admitted_.size(); ++i) operation.keep(*admitted_[i].owner);
  bool waited = false;
  for (const Use& use : uses) {
    if (use.owner == nullptr) continue;
    if (!detail::is_lacking(use.owner)) {
      admitted_.push_back({detail::Ref<detail::Tracked>{use.owner}, use.access});
      if (use.owner->is_proxy) ++static_cast<detail::Proxy*>(use.owner)->scopes;
    }
    CULVERT_DETAIL_TRY(operation.admit(use.owner));
    if (use.access == Access::keep) continue;
    auto& history = use.owner->history();
    const std::scoped_lock lock{history.mutex};
    const auto wait_for = [&](const detail::Mark& earlier) {
      const bool elsewhere = earlier.clock.get() != operation.lane->clock.get();
      waited = waited || elsewhere;
      return operation.call(elsewhere ? earlier.fence->hold_back(operation.stream) : CUDA_SUCCESS);
    };
    for (const detail::Mark& write : history.writes) CULVERT_DETAIL_TRY(wait_for(write));
    if (use.access == Access::read) continue;
    for (const detail::Mark& read : history.reads) CULVERT_DETAIL_TRY(wait_for(read));
  }
  if (waited) operation.follow();
  const detail::Footprint footprint{uses};
  using Kind = detail::Deed::Kind;
  // Only a scope that holds something does any work at its end.
  if (!uses.empty())
    operation.watch({admitted_.empty() ? Kind::raw : Kind::scope_begin, nullptr, &footprint});
  return {};
}

CULVERT_DETAIL_BODY Result<void> Enqueue::mark(detail::Operation& operation) {
  if (operation.capture) {
    return operation.call.fail(cudaErrorIllegalState,
                               {"a capture began inside an Enqueue: begin the capture first"});
  }
  for (const Admitted& entry : admitted_) {
    if (entry.is_found) {
      operation.keep(*entry.owner);
    } else {
      CULVERT_DETAIL_TRY(operation.admit(entry.owner.get()));
    }
  }
  for (const Admitted& entry : admitted_) {
    const Use use{.access = entry.access, .owner = entry.owner.get()};
    const detail::Footprint footprint{{&use, 1}};
    operation.watch({detail::Deed::Kind::scope_end, nullptr, &footprint});
  }
  detail::Mark end{operation.lane->clock, {}};
  CULVERT_DETAIL_TRY(
      operation.call(detail::Fence::record(*operation.context, operation.stream, end.fence)));
  for (const Admitted& entry : admitted_) {
    if (entry.access == Access::keep) continue;
    auto& history = entry.owner->history();
    const std::scoped_lock lock{history.mutex};
    // Marks of other streams stay until they are done: their `Enqueue`s may have been open at the
    // same time as this one, which then did not wait for them.
    auto& marks = entry.access == Access::read ? history.reads : history.writes;
    marks.erase_if([&](const detail::Mark& earlier) {
      return earlier.clock.get() == end.clock.get() || earlier.fence->is_done();
    });
    marks.push_back(end);
  }
  return {};
}

CULVERT_DETAIL_BODY void Enqueue::outlast_unfenced_work() {
  if (lane_.get()->is_owned()) return lane_.get()->note_unfenced_work();
  if (!has_left_its_stream() && stream_.synchronize(where_)) return;
  for (Admitted& entry : admitted_) static_cast<void>(entry.owner.detach());
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE

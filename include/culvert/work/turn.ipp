#pragma once

#include <culvert/work/capture_state.hpp>
#include <culvert/work/open_round.hpp>
#include <culvert/work/operation.hpp>
#include <culvert/work/turn.hpp>

#include <thread>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY void Ordering::note_value_wait(const Position& end) {
  const std::scoped_lock lock{mutex_};
  while (!value_waits_.empty() && value_waits_[0].end.fence && value_waits_[0].end.is_passed())
    value_waits_.erase_at(0);
  value_waits_.push_back({{end.stream, end.tick}, end});
  has_value_waits_ = true;
}

CULVERT_DETAIL_BODY void Ordering::note_join(std::uint64_t earlier, Tick tick, std::uint64_t later,
                                             Tick later_tick) {
  if (!has_value_waits_) return;
  const std::scoped_lock lock{mutex_};
  List<ValueWait> inherited;
  for (const ValueWait& wait : value_waits_) {
    if (Position{earlier, tick}.covers(wait.ahead_of) && !is_behind(later, wait.end))
      inherited.push_back(wait);
  }
  for (ValueWait& wait : inherited) {
    wait.ahead_of = {later, later_tick};
    value_waits_.push_back(std::move(wait));
  }
}

CULVERT_DETAIL_BODY bool Ordering::is_behind(std::uint64_t lane,
                                             const Position& end) const noexcept {
  for (const ValueWait& wait : value_waits_) {
    if (wait.ahead_of.stream == lane && wait.end.covers(end)) return true;
  }
  return false;
}

CULVERT_DETAIL_BODY const Ordering::ValueWait* Ordering::find_value_wait(
    const Positions& awaited, std::uint64_t lane) const noexcept {
  for (const ValueWait& wait : value_waits_) {
    if (awaited.covers(wait.ahead_of) && !is_behind(lane, wait.end)) return &wait;
  }
  return nullptr;
}

CULVERT_DETAIL_BODY void Ordering::note_done(std::uint64_t lane, Tick tick) {
  const std::scoped_lock lock{mutex_};
  wait_of(host, lane) = {host, lane, tick};
}

CULVERT_DETAIL_BODY void Ordering::prune() {
  Positions passed;
  {
    const std::scoped_lock lock{mutex_};
    log_.prune(passed);
    value_waits_.erase_if([](const ValueWait& wait) { return wait.end.is_passed(); });
    has_value_waits_ = !value_waits_.empty();
  }
  // No later work will wait for these, so the race check must know that they are done.
  for (const Position& end : passed) {
    WatchedWait{{.event = end.fence->event(), .recorded_in = ~std::uint64_t{0}},
                {"ordering streams", Location::current()}}
        .end(true);
  }
}

CULVERT_DETAIL_BODY OrderedStreams::OrderedStreams() noexcept
    : Cache([](Cache& self, Eviction eviction) noexcept {
        if (eviction == Eviction::spares) static_cast<OrderedStreams&>(self).ordering.prune();
        return std::size_t{0};
      }) {}

CULVERT_DETAIL_BODY void OrderedStreams::add(OwnedLane& lane) {
  lane.is_ordered = true;
  if (!lifetimes().has_ordered_streams.exchange(true))
    process_part<Caches>().add(process_part<OrderedStreams>());
}

CULVERT_DETAIL_BODY List<Turn::Touch> Turn::list_touches(TouchList list) {
  constexpr std::size_t usual = 8;
  List<Touch> touches;
  touches.reserve(usual);
  list([&touches](const Use& use) {
    const Region region = Region::of(use);
    // Work in place is given the same bytes twice.
    for (std::size_t i = 0; i < touches.size() && i < usual; ++i) {
      Region& known = touches[i].region;
      if (side_of(region, known) >= 0) continue;
      known.writes = known.writes || region.writes;
      return;
    }
    touches.push_back({region, nullptr});
  });
  return touches;
}

CULVERT_DETAIL_BODY bool Turn::conflicts(const List<Touch>& others) const noexcept {
  for (const Touch& own : touches_) {
    for (const Touch& other : others) {
      if ((own.region.writes || other.region.writes) && overlaps(own.region, other.region))
        return true;
    }
  }
  return false;
}

CULVERT_DETAIL_BODY Turn::Obstacle Turn::try_begin(Ordering& ordering, List<Touch>& added,
                                                   Position& value_wait) {
  const std::scoped_lock lock{ordering.mutex_};
  for (Turn* other : ordering.turns_) {
    const bool is_own = other->thread_ == thread_;
    const bool is_ahead = (other->lane_ == lane_ && (is_own || other->has_waited_)) ||
                          (is_own && other->published_for_ == serial_);
    if (is_ahead || !other->conflicts(added)) continue;
    outer_ = other;
    if (is_own) return Obstacle::own_turn;
    // A scope, or a call that waits for a turn of this thread, may never end.
    bool may_last = other->length_ == Length::scope;
    for (const Turn* any : ordering.turns_) may_last = may_last || any->thread_ == thread_;
    return may_last ? Obstacle::lasting_turn : Obstacle::other_turn;
  }
  if (!ordering.value_waits_.empty()) {
    ordering.value_waits_.erase_if([](const Ordering::ValueWait& wait) {
      return wait.end.fence && wait.end.fence->is_known_done();
    });
    Positions conflicting;
    for (const Touch& touch : added) ordering.log_.list_conflicts(touch.region, lane_, conflicting);
    if (const Ordering::ValueWait* const wait = ordering.find_value_wait(conflicting, lane_)) {
      value_wait = wait->end;
      return Obstacle::value_wait;
    }
  }
  for (Touch& touch : added) touch.entry = &ordering.log_.begin(touch.region, lane_, unawaited_);
  unawaited_.forget_if([&](const Position& end) {
    return ordering.has_waited(lane_, end) || ordering.has_waited(Ordering::host, end);
  });
  has_waited_ = false;
  if (touches_.empty()) {
    touches_.swap(added);
  } else {
    for (const Touch& touch : added) touches_.push_back(touch);
  }
  if (std::exchange(ordering_, &ordering) == nullptr) ordering.turns_.push_back(this);
  return Obstacle::none;
}

CULVERT_DETAIL_BODY Result<void> Turn::overcome(Obstacle obstacle, const Position& value_wait,
                                                const Deadline& patience, const Call& call) {
  if (obstacle == Obstacle::own_turn) {
    // This call is inside a scope or a callable on another stream, whose work so far comes first.
    Turn& outer = *outer_;
    outer.published_for_ = serial_;
    const Setting<OpenRound*> aside{innermost_round(), nullptr};
    return operate(outer.sink_, call, [&outer](Operation& operation) {
      outer.publish(operation.lane, &operation, false);
      return Result<void>{};
    });
  }
  if (obstacle == Obstacle::value_wait) {
    if (value_wait.fence && (value_wait.is_passed() || patience.pause())) return {};
    return call.fail(
        cudaErrorIllegalState,
        {"it conflicts with work on another ordered stream that is behind a value wait, which may "
         "be waiting for this call: "
         "if so, pass the memory as concurrent, and otherwise let this stream wait for that one"});
  }
  if (patience.pause()) return {};
  if (obstacle == Obstacle::other_turn) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
    return {};
  }
  return call.fail(
      cudaErrorIllegalState,
      {"it conflicts with an Enqueue or a call that another thread has open on an ordered stream"});
}

CULVERT_DETAIL_BODY CUresult Turn::wait(Operation* operation) {
  CUresult status = CUDA_SUCCESS;
  for (const Position& end : unawaited_) {
    // An event of a device that was reset dangles.
    const Context& recorded_in = end.fence->context();
    if (&recorded_in != &context_->base() && !recorded_in.is_alive()) continue;
    if (operation != nullptr) {
      operation->follow({.kind = Follower::Kind::by_lane, .lane = end.stream});
      operation->watch(
          {.kind = Activity::Kind::wait,
           .event = end.fence->event(),
           .recorded_in = operation->capture ? operation->capture->id : ~std::uint64_t{0}});
    }
    if (const CUresult waited = end.fence->hold_back(sink_.stream)) status = waited;
  }
  has_waited_ = true;
  if (awaited_.empty()) {
    std::swap(awaited_, unawaited_);
  } else {
    for (const Position& end : unawaited_) awaited_.note(end);
    unawaited_.clear();
  }
  return status;
}

CULVERT_DETAIL_BODY Result<void> Turn::take(Operation& operation, TouchList list) {
  List<Touch> added = list_touches(list);
  if (added.empty()) return {};
  Ordering& ordering =
      operation.capture ? operation.capture->ordering() : process_part<OrderedStreams>().ordering;
  if (ordering_ == nullptr) {
    sink_ = operation.sink.only_stream();
    context_ = operation.context;
    lane_ = operation.capture ? address_of(operation.stream) : operation.lane->serial;
    thread_ = &this_thread();
  } else if (ordering_ != &ordering) {
    return operation.call.fail(cudaErrorIllegalState,
                               {"a capture began inside an Enqueue: begin the capture first"});
  }
  serial_ = next_serial();
  for (const Deadline patience{std::chrono::seconds{2}}; true;) {
    Position value_wait;
    const Obstacle obstacle = try_begin(ordering, added, value_wait);
    if (obstacle == Obstacle::none) return operation.call(wait(&operation));
    CULVERT_DETAIL_TRY(overcome(obstacle, value_wait, patience, operation.call));
  }
}

CULVERT_DETAIL_BODY bool Turn::publish(Lane* lane, Operation* operation, bool is_last) {
  CaptureState* const capture = operation != nullptr ? operation->capture.get() : nullptr;
  if (capture != nullptr ? &capture->ordering() != ordering_
                         : lane == nullptr || lane->serial != lane_)
    return false;
  Position end{lane_};
  if (capture != nullptr) {
    end.tick = capture->temporaries.advance();
    if (Fence::record(*context_, sink_.stream, end.fence) != CUDA_SUCCESS) return false;
    capture->reserve(end.fence);
  } else if (lane->mark_end(sink_.stream, end) != CUDA_SUCCESS) {
    // Nothing will tell when the work ends, so wait for it now.
    run_in(*context_, [this] { return driver().StreamSynchronize(sink_.stream); });
    return false;
  }
  if (operation != nullptr)
    operation->watch({.kind = Activity::Kind::record, .event = end.fence->event()});
  std::unique_lock lock{ordering_->mutex_};
  AccessLog& log = ordering_->log_;
  for (const Touch& touch : touches_) log.note(*touch.entry, end, touch.region.writes);
  for (const Position& earlier : awaited_)
    ordering_->wait_of(lane_, earlier.stream) = {lane_, earlier.stream, earlier.tick};
  if (published_for_ != 0) log.unsettle();
  if (!is_last) return true;
  // What the race check learns from pruning depends on timing, so that is rarer under it.
  const bool is_crowded = capture == nullptr && log.is_crowded(watcher() != nullptr ? 65536 : 256);
  Ordering& ordering = *ordering_;
  unlist();
  lock.unlock();
  if (is_crowded) ordering.prune();
  return true;
}

CULVERT_DETAIL_BODY void Turn::unlist() noexcept {
  for (const Touch& touch : touches_) --touch.entry->pins;
  touches_.clear();
  std::exchange(ordering_, nullptr)->turns_.erase(this);
}

CULVERT_DETAIL_BODY Turn::~Turn() {
  if (ordering_ == nullptr) return;
  const std::scoped_lock lock{ordering_->mutex_};
  unlist();
}

CULVERT_DETAIL_BODY bool Turn::run_quickly(OwnedLane& lane, TouchList list,
                                           FunctionRef<bool(bool)> send) {
  List<Touch> added = list_touches(list);
  if (added.empty()) return send(false);
  Turn turn;
  turn.sink_ = {lane.stream, &lane};
  turn.context_ = &lane.stream_context;
  turn.lane_ = lane.serial;
  turn.thread_ = &this_thread();
  turn.serial_ = ~std::uint64_t{0};
  Position value_wait;
  if (turn.try_begin(hot_process_part<OrderedStreams>().ordering, added, value_wait) !=
      Obstacle::none)
    return false;
  const bool is_sent = turn.wait(nullptr) == CUDA_SUCCESS && send(true);
  turn.publish(&lane, nullptr, true);
  return is_sent;
}

CULVERT_DETAIL_BODY Result<void> note_value_wait(Operation& operation) {
  operation.note(Effect::value_waits);
  if (!lifetimes().has_ordered_streams) return {};
  if (CaptureState* const capture = operation.capture.get()) {
    const Position end{address_of(operation.stream), capture->temporaries.advance()};
    capture->ordering().note_value_wait(end);
    return {};
  }
  Position end;
  CULVERT_DETAIL_TRY(operation.call(operation.lane->mark_end(operation.stream, end)));
  process_part<OrderedStreams>().ordering.note_value_wait(end);
  return {};
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// How a round takes an `enqueue` or a section: it is run at once, or captured and noted.

#include <culvert/graph/detail/replay/round_recorder.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline Result<void> RoundRecorder::take_raw(const RawWork& work, const Footprint& footprint,
                                            const Call& call, Operation* operation) {
  if (in_capture_ || scopes != 0 || stream == CU_STREAM_LEGACY)
    return run_directly(work, footprint, call);
  if (work.identity == nullptr &&
      (work.caller == RawCaller::user || work.caller == RawCaller::library))
    return run_directly(work, footprint, call, &ReplayCounters::direct_as_impure);
  look_for_raw_work();
  probe_.expect_work();  // A timed round begins with an event.
  const bool is_plain = player_.way() == Way::plain && !needs_graphs_;
  if (work.identity != nullptr) return take_pure(work, footprint, call, operation, is_plain);
  const bool may_need_capture = work.caller == RawCaller::section && !was_captured(call.where);
  if (is_plain && !may_need_capture) return run_directly(work, footprint, call);
  CULVERT_DETAIL_ASSIGN(CapturedWork captured, capture_afresh(work, call));
  player_.note_capture();
  if (captured.whole.nodes == 0) {
    end_note();  // It may have kept the handle.
    return {};
  }
  return note_captured(captures_.push_back(std::move(captured)), work, footprint, call, operation);
}

inline bool RoundRecorder::was_captured(Location where) {
  const Bits line = key_of_line(where);
  for (const Bits known : captured_lines_) {
    if (known == line) return true;
  }
  captured_lines_.push_back(line);
  return false;
}

inline Result<CapturedWork> RoundRecorder::capture_afresh(const RawWork& work, const Call& call) {
  // What the callable gives to the `Recorder` must not wait behind its raw calls.
  const Setting as_a_scope{scopes, scopes + 1};
  return own_stream().capture(work, call);
}

inline Result<void> RoundRecorder::take_pure(const RawWork& work, const Footprint& footprint,
                                             const Call& call, Operation* operation,
                                             bool is_plain) {
  const bool is_promised = work.identity->is_promised;
  if (has_host_state(*work.identity))
    return run_directly(work, footprint, call, &ReplayCounters::direct_as_uncapturable);
  // A library may allocate at its first call, which the capture of a promised call forbids.
  CallCache::Entry* const known = calls_.find(*work.identity, footprint);
  if (known == nullptr) return run_directly(work, footprint, call, &ReplayCounters::direct_as_new);
  CallCache::Entry& entry = *known;
  if (entry.obstacle != nullptr) return run_directly(work, footprint, call, entry.obstacle);
  if (is_plain && entry.work.steps.empty()) return run_directly(work, footprint, call);

  if (!entry.is_captured()) {
    using Captured = CallCache::Entry::Captured;
    const Captured captured = entry.capture(own_stream(), work, call);
    if (captured == Captured::not_now)
      return run_directly(work, footprint, call, &ReplayCounters::direct_as_uncapturable);
    player_.note_capture();
    if (captured == Captured::nothing) return {};
  } else if (const Watcher* const watching = watcher();
             is_promised && watching != nullptr && watching->doubts_promises) {
    entry.check_promise(own_stream(), work, call);
  }
  if (entry.obstacle != nullptr) return run_directly(work, footprint, call, entry.obstacle);
  return note_captured(entry.work, work, footprint, call, operation);
}

inline Result<void> RoundRecorder::note_captured(CapturedWork& captured, const RawWork& work,
                                                 const Footprint& footprint, const Call& call,
                                                 Operation* operation) {
  const GraphContents& contents = *captured.lease->contents;
  if (holdings_.has(Effect::host_work) && contents.holdings.has(Effect::pageable_source)) {
    return call.refused_in_capture(
        "a section would read pageable memory before the callback ahead of it has run: give the "
        "copy to the Recorder");
  }
  needs_graphs_ = needs_graphs_ || contents.holdings.has(Effect::conditionals);
  if (holdings_.lists_touches)
    each_touch_again(contents.holdings.touched(), [this](const Use& use) { holdings_.touch(use); });
  for (const Effect effect : {Effect::pageable_source, Effect::host_work, Effect::value_waits}) {
    if (contents.holdings.has(effect)) holdings_.note(effect);
  }
  if (operation != nullptr) {
    operation->watch(work.caller == RawCaller::section
                         ? Activity{.kind = Activity::Kind::graph, .graph = &contents}
                         : Activity{Activity::Kind::raw, &footprint});
  }
  add_captured(captured, footprint, work.identity);
  if (work.caller == RawCaller::section) {
    round_.share_any();  // It may use any handle.
    has_sections_ = true;
  }
  for (const CapturedWork::SharedMemory& need : captured.shared_memory) note_need(need);
  end_note();
  return {};
}

inline void RoundRecorder::note_need(const CapturedWork::SharedMemory& need) {
  for (const CapturedWork::SharedMemory& known : shared_memory_) {
    if (known.function == need.function && known.bytes >= need.bytes) return;
  }
  shared_memory_.push_back(need);
}

inline bool RoundRecorder::has_host_state(const CallIdentity& identity) noexcept {
  for (std::size_t i = 0; i < identity.count; ++i) {
    const Role role = identity.parameters[i].role;
    if (role == Role::generator || role == Role::collective) return true;
  }
  return false;
}

inline void RoundRecorder::add_captured(CapturedWork& captured, const Footprint& footprint,
                                        const CallIdentity* identity) {
  const std::size_t first = round_.size();
  const auto share_handles = [&] {
    for (std::size_t i = 0; identity != nullptr && i < identity->count; ++i) {
      const auto& [size, role] = identity->parameters[i];
      if (role != Role::handle) continue;
      Bits handle = 0;
      pack(&handle, identity->values[i], size);
      round_.share(2 * handle);
    }
  };
  // The watcher takes each call for one operation.
  if (captured.steps.empty() || watcher() != nullptr) {
    holdings_.hold(*captured.lease);
    player_.note_child_graph();
    add(captured.whole, footprint);
    return share_handles();
  }
  holdings_.hold_module(captured.lease.get());
  for (CapturedWork::Step& step : captured.steps) {
    step.function != nullptr ? add(step.kernel(), footprint) : add(step.fill, footprint);
    share_handles();
    if (captured.steps.size() != 1) round_.share(2 * first + 1);
  }
}

inline RoundStream RoundRecorder::own_stream() const noexcept {
  return {below, *context, outer, lane_serial_};
}

inline Result<void> RoundRecorder::run_directly(const RawWork& work, const Footprint& footprint,
                                                const Call& call, Tally reason) {
  split_early(*this);
  CULVERT_DETAIL_TRY(outcome());
  is_split_ = true;
  player_.note_direct_work(reason);
  const bool is_section = work.caller == RawCaller::section;
  const Setting as_a_scope{scopes, scopes + 1};
  if (!holdings_.lists_touches && (watcher() == nullptr || is_section))
    return own_stream().run(work, call);
  holdings_.forget_touched();
  const Setting aside{innermost_round(), outer};
  return operate_in(*context, below, call, [&](Operation& operation) -> Result<void> {
    CULVERT_DETAIL_TRY(operation.prepare(Footprint{declared_.view()}));
    return is_section ? own_stream().run(work, call) : operation.submit(work, footprint);
  });
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

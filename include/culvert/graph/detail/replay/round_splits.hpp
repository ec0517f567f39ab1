#pragma once

// How a round enqueues its notes, or lets go of memory, before its body has returned.

#include <culvert/graph/detail/replay/round_recorder.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Enqueues the notes so far. The holdings stay, so one fence at the round's end does for all.
inline void RoundRecorder::split_early(OpenRound& open) {
  auto& self = static_cast<RoundRecorder&>(open);
  if (in_callback() || releasing().sweeping) return;
  self.release_notes();
  const ScopeExit enqueued{[&self] { self.end_hold(); }};
  const bool is_due =
      self.round_.size() != 0 || self.has_new_buffers || self.holdings_.has_unadmitted();
  if (!self.outcome() || !is_due) return;
  const Setting aside{innermost_round(), self.outer};
  if (self.send_lone_kernel()) return;
  const Result<void> result = operate_in(
      *self.context, self.below, {"Replay::run", self.where_}, [&](Operation& operation) {
        if (operation.is_capturing() != self.in_capture_) return self.meet_capture(operation);
        self.is_split_ = true;
        if (self.round_.size() != 0) self.player_.note_split();
        Result<void> played = self.holdings_.admit(operation, false);
        if (played) played = self.play(operation, false);
        operation.ending = Ending::count;
        return played;
      });
  if (!result) self.holdings_.note_failure(result.error());
}

/// A buffer outlasts the work on the owned streams that it knows, even work that only has a
/// stored pointer to it. Holding it spares a split, but keeps its memory from other buffers.
inline void RoundRecorder::keep_for_notes(OpenRound& open, Tracked& block, std::size_t bytes) {
  constexpr std::size_t most_bytes = std::size_t{32} << 20;
  auto& self = static_cast<RoundRecorder&>(open);
  const Lane* const lane = self.in_capture_ ? nullptr : self.below.lane;
  if (!self.has_sections_) {
    if (self.round_.size() == 0 || lane == nullptr || !block.is_kept_by(*lane)) return;
    if (self.kept_bytes_ + bytes <= most_bytes) {
      self.kept_bytes_ += bytes;
      self.holdings_.hold(block, Claim::found);
      return;
    }
  }
  split_rounds(&self, self.stream);
}

/// Leaves `block` to use tracking, as the round's end does. Whatever has no other owner goes with
/// it, since a section's graph may hold `block` too.
inline void RoundRecorder::let_go_early(RunningBody& body, Tracked& block) {
  auto& self = static_cast<RoundRecorder&>(body);
  if (releasing().sweeping) return;
  bool is_fenced = false;
  const Result<void> result = operate_in(*self.context, self.below, {"Replay::run", self.where_},
                                         [&](Operation& operation) -> Result<void> {
                                           if (operation.is_capturing() != self.in_capture_)
                                             return {};
                                           is_fenced = true;
                                           operation.ending = Ending::fence;
                                           return self.holdings_.admit(operation, true);
                                         });
  if (!result) return self.holdings_.note_failure(result.error());
  if (!is_fenced) return;
  disown(self.declared_, block);
  List<Ref<Block>> owners;  // An open declaration stays.
  for (const Use& use : self.declared_) owners.push_back(Ref<Block>{use.owner});
  self.captures_.clear();
  self.temporaries.clear();
  self.holdings_.let_go(block);
  for (const Use& use : self.declared_) self.hold_declared(use);
}

/// A capture has begun or ended in the body. The notes cannot go into it, nor keep their place.
inline Result<void> RoundRecorder::meet_capture(const Operation& operation) const {
  if (!is_wary || round_.size() == 0) return {};
  return operation.call.refused_in_capture(
      "the Recorder was given work inside a section, or across the start or end of a capture in "
      "the body: give that work to the captured stream");
}

/// The quick path of a split, for bodies that split after each kernel.
inline bool RoundRecorder::send_lone_kernel() {
  if (round_.size() != 1 || round_.kernel(0) == nullptr || in_capture_ || has_new_buffers ||
      holdings_.lists_touches || holdings_.has_unadmitted() || !shared_memory_.empty() ||
      is_default_stream(stream))
    return false;
  if (QuickPath quick{below}; !player_.play_lone_kernel(round_, quick, stream)) return false;
  is_split_ = true;
  has_sections_ = false;
  round_.clear();
  holdings_.forget_modules();
  return true;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

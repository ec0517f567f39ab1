#pragma once

#include <culvert/graph/detail/replay/round_raw_work.hpp>
#include <culvert/graph/detail/replay/round_recorder.hpp>
#include <culvert/graph/detail/replay/round_splits.hpp>
#include <culvert/graph/replay.hpp>
#include <culvert/work/plain_round.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

struct Replay::State {
  explicit State(const ReplayOptions& options)
      : is_promised(options.raw_calls != RawCalls::anywhere),
        player(options),
        recorder(player, options) {}

  Result<void> start(const CallTarget& target, const detail::Call& call) {
    if (plain.is_open() || recorder.context != nullptr)
      return call.fail(cudaErrorIllegalState, {"it was called from its own body"});
    if (is_promised) return recorder.start(target, call);
    const detail::Sink& stream = detail::Internals::sink(target);
    CULVERT_DETAIL_TRY(detail::StreamAccess{stream, call}.open());
    plain.begin(stream, call.where);
    return {};
  }

  const bool is_promised;
  detail::PlainRound plain;
  detail::RoundPlayer player;
  detail::RoundRecorder recorder;
  Recorder face = detail::Internals::make<Recorder>(recorder, &plain);
};

CULVERT_DETAIL_BODY Replay::Replay(StreamRef stream, ReplayOptions options)
    : stream_(std::move(stream)), state_(std::make_unique<State>(options)) {}
CULVERT_DETAIL_INLINE Replay::Replay(Replay&& other) noexcept = default;
CULVERT_DETAIL_INLINE Replay& Replay::operator=(Replay&& other) noexcept = default;
CULVERT_DETAIL_INLINE Replay::~Replay() = default;

CULVERT_DETAIL_BODY ReplayCounters Replay::counters() const noexcept {
  return state_ ? state_->player.counters() : ReplayCounters{};
}

CULVERT_DETAIL_BODY Result<std::string> Replay::to_dot(Location where) const {
  const Graph* const graph = state_ ? state_->player.latest_graph() : nullptr;
  if (graph != nullptr) return graph->to_dot(where);
  return detail::Call{"Replay::to_dot", where}.fail(
      cudaErrorIllegalState,
      {"there is no graph yet: with RawCalls::enqueued, one is built when a sequence repeats"});
}

CULVERT_DETAIL_BODY std::string culvert_describe(const Replay& replay) {
  return detail::text(
      {"Replay(on ", to_string(replay.stream_), ", ", replay.counters().graphs, " graphs)"});
}

CULVERT_DETAIL_BODY Result<Recorder*> Replay::start(const CallTarget& target) {
  const detail::Call call{"Replay::run", target.location()};
  const Result<void> started = state_ ? state_->start(target, call) : call.moved_from("Replay");
  if (!started) return detail::refuse(target, started.error());
  return &state_->face;
}

CULVERT_DETAIL_BODY Result<void> Replay::finish(const Result<void>& returned) {
  if (state_->is_promised) return state_->recorder.end(returned);
  detail::PlainRound& plain = state_->plain;
  if (!returned) plain.note_failure(returned.error());
  // In a capture, that fails too.
  if (!plain.outcome()) return detail::refuse(stream_, plain.outcome().error());
  state_->player.count_unwatched_round();
  return {};
}

CULVERT_DETAIL_BODY void Replay::stop(State& state) noexcept {
  state.is_promised ? state.recorder.stop() : state.plain.end();
}

CULVERT_DETAIL_BODY std::string culvert_describe(Dependencies dependencies) {
  return dependencies == Dependencies::in_order ? "in order" : "from data";
}

CULVERT_DETAIL_BODY std::string culvert_describe(RawCalls calls) {
  if (calls == RawCalls::anywhere) return "raw calls anywhere";
  return calls == RawCalls::enqueued ? "raw calls enqueued" : "raw calls unrelated";
}

CULVERT_DETAIL_BODY std::string culvert_describe(const ReplayOptions& options) {
  return detail::text({"ReplayOptions(", to_string(options.dependencies), ", up to ",
                       options.max_graphs, " graphs",
                       options.programmatic_edges ? "" : ", no programmatic edges", ", ",
                       to_string(options.raw_calls), ")"});
}

CULVERT_DETAIL_BODY std::string culvert_describe(const ReplayCounters& counters) {
  std::string all =
      detail::text({counters.plain, " plain, ", counters.built, " built, ", counters.patched,
                    " patched (", counters.patched_nodes, " nodes), ", counters.reused, " reused"});
  const auto add = [&all](std::size_t count, const char* what) {
    if (count != 0) all += detail::text({"; ", count, what});
  };
  add(counters.plain_as_faster, " faster plain");
  add(counters.plain_as_trial, " plain on trial");
  add(counters.plain_as_unwatched, " plain as raw calls may be anywhere");
  add(counters.ordered_as_faster, " faster in order");
  add(counters.splits, " splits");
  add(counters.direct_as_impure, " calls not pure");
  add(counters.direct_as_allocating, " calls that allocate");
  add(counters.direct_as_pageable, " calls with pageable memory");
  add(counters.direct_as_uncapturable, " calls that cannot be captured");
  return all;
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

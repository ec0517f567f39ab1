#pragma once

#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/graph/detail/round_cache.hpp>
#include <culvert/graph/detail/round_recorder.hpp>

#include <concepts>
#include <memory>

namespace culvert {

/// How a `Replay` orders the operations of a round.
enum class Dependencies : unsigned char {
  /// As written, like a stream.
  in_order,
  /// Only those that conflict on some byte. A buffer or span is read if its parameter is to const,
  /// and written otherwise. An operation with a raw pointer, a struct or a closure is ordered
  /// against
  /// all others, unless `Recorder::touching` declares it. Device globals, texture objects,
  /// addresses passed as integers and pointers stored in memory are not seen.
  from_data,
};

/// For `Replay`.
struct ReplayOptions {
  Dependencies dependencies = Dependencies::in_order;  ///< How operations are ordered.
  std::size_t max_graphs = 8;  ///< The most graphs that it keeps. With 0 every round is plain.
};

/// What a `Replay` did. Each round that enqueued work counts under one of the first four.
struct ReplayCounters {
  std::size_t plain = 0;          ///< Rounds enqueued one operation at a time.
  std::size_t built = 0;          ///< Rounds for which a graph was built.
  std::size_t patched = 0;        ///< Rounds that changed some nodes of a graph.
  std::size_t reused = 0;         ///< Rounds that launched a graph as it was.
  std::size_t patched_nodes = 0;  ///< Over all patched rounds.
  std::size_t graphs = 0;         ///< In the cache now.
};

/// Runs a loop's body at the speed of a graph, although its arguments change from round to round.
///
/// The body runs every round, against a `Recorder`. A sequence of operations is launched plainly
/// the first time and becomes a graph when it repeats; after that only what changed is patched. It
/// keeps a round's buffers alive until that round is done, and no longer. One thread uses it at a
/// time.
class Replay {
 public:
  /// Calls no CUDA. A borrowed stream must outlast the last `run`.
  explicit Replay(StreamRef stream, ReplayOptions options = {})
      : stream_(std::move(stream)), state_(std::make_unique<State>(options)) {}

  /// Runs `body(Recorder&)`, which returns a `Result<void>` or nothing, then enqueues what it
  /// noted. Does not block. If the body or any operation in it fails or throws, nothing is
  /// enqueued. In a capture of the stream, the operations simply go into that.
  template <std::invocable<Recorder&> Body>
  Result<void> run(Body&& body, Location where = Location::current()) {
    const Target target{stream_, where};
    if (const Result<void> started = start(target); !started)
      return detail::refuse(target, started.error());
    detail::RoundRecorder& recorder = state_->recorder;
    const detail::ScopeExit stop{[&recorder] { recorder.stop(); }};
    const Result<void> returned = detail::run_body(body, static_cast<Recorder&>(recorder));
    recorder.body_returned();
    if (const Result<void> noted = recorder.outcome(); !noted)
      return detail::refuse(target, noted.error());
    if (!returned) return detail::refuse(target, returned.error());
    return finish(target);
  }

  /// Since it was made.
  [[nodiscard]] ReplayCounters counters() const noexcept {
    if (!state_) return {};
    ReplayCounters all = state_->counters;
    all.graphs = state_->cache.size();
    return all;
  }

  /// The graph that was launched last, as Graphviz text. An error before there is one.
  Result<std::string> to_dot(Location where = Location::current()) const {
    const auto* const entry = state_ ? state_->cache.latest() : nullptr;
    if (entry != nullptr) return entry->built.graph().to_dot(where);
    return detail::Call{"Replay::to_dot", where}.fail(
        cudaErrorIllegalState, {"there is no graph yet: one is built when a sequence repeats"});
  }

 private:
  friend std::string culvert_describe(const Replay& replay) {
    return detail::text(
        {"Replay(on ", to_string(replay.stream_), ", ", replay.counters().graphs, " graphs)"});
  }

  using Cache = detail::RoundCache<detail::RoundGraph>;

  struct State {
    explicit State(const ReplayOptions& options)
        : recorder(options.dependencies == Dependencies::from_data), cache(options.max_graphs) {}

    detail::RoundRecorder recorder;
    Cache cache;
    ReplayCounters counters;
    const detail::Context* context = nullptr;  ///< Of the first round, and so of the graphs.
  };

  Result<void> start(const Target& target) {
    const detail::Call call{"Replay::run", target.location()};
    if (!state_) return call.moved_from("Replay");
    if (state_->recorder.is_recording()) {
      return call.fail(cudaErrorIllegalState, {"it was called from its own body"});
    }
    const detail::Sink& sink = detail::Internals::sink(target);
    detail::StreamAccess access{sink, call};
    CULVERT_TRY(access.open());
    if (access.context == nullptr) return call.fail(cudaErrorStreamCaptureInvalidated);
    if (state_->context == nullptr) state_->context = access.context;
    state_->recorder.start(sink, *access.context, access.is_capturing(), call.where);
    return {};
  }

  // These two are templates so that only files that call `run` compile the cache and its analysis.
  template <class = void>
  Result<void> finish(const Target& target) {
    State& state = *state_;
    if (state.recorder.round.size() == 0) return {};
    return detail::enqueue_on(
        target, "Replay::run", [&](detail::Operation& operation) -> Result<void> {
          // A default stream follows the current device, and the graphs do not.
          const bool may_replay = !operation.capture && operation.context == state.context;
          const detail::RoundGraph* const graph = may_replay ? prepare_graph(operation) : nullptr;
          CULVERT_TRY(state.recorder.admit_owners(operation));
          if (graph == nullptr) ++state.counters.plain;
          CULVERT_TRY(graph != nullptr ? operation.call(graph->launch(operation.stream))
                                       : state.recorder.issue_plainly(operation));
          return state.recorder.mark_births(operation);
        });
  }

  /// A graph that does what the round noted, or null. Whatever stops CUDA from building or patching
  /// one, plain launches either work or tell what is wrong.
  template <class = void>
  const detail::RoundGraph* prepare_graph(const detail::Operation& operation) {
    auto& [recorder, cache, counters, context] = *state_;
    detail::Round& round = recorder.round;
    const Cache::Action action = cache.decide(round);
    if (action == Cache::Action::launch_plainly) return nullptr;
    if (action == Cache::Action::build) {
      const Result<int> priority = stream_.priority();
      auto built =
          detail::RoundGraph::build(round, cache.plan(round), recorder.modules(),
                                    *operation.context, priority.value_or(0), operation.call);
      if (!built) {
        if (!detail::is_out_of_memory(built)) cache.give_up();
        return nullptr;
      }
      ++counters.built;
      return &cache.insert(round, *std::move(built)).built;
    }
    Cache::Entry& entry = cache.match();
    if (cache.changes().empty()) {
      ++counters.reused;
      return &entry.built;
    }
    if (entry.built.patch(round, cache.changes().view()) != CUDA_SUCCESS) {
      cache.forget_match();
      return nullptr;
    }
    entry.patched = true;
    ++counters.patched;
    counters.patched_nodes += cache.changes().size();
    std::swap(entry.round, round);
    return &entry.built;
  }

  StreamRef stream_;
  std::unique_ptr<State> state_;
};

/// @cond
inline std::string culvert_describe(Dependencies dependencies) {
  return dependencies == Dependencies::in_order ? "in order" : "from data";
}
inline std::string culvert_describe(const ReplayOptions& options) {
  return detail::text({"ReplayOptions(", to_string(options.dependencies), ", up to ",
                       options.max_graphs, " graphs)"});
}
inline std::string culvert_describe(const ReplayCounters& counters) {
  return detail::text({counters.plain, " plain, ", counters.built, " built, ", counters.patched,
                       " patched (", counters.patched_nodes, " nodes), ", counters.reused,
                       " reused"});
}
/// @endcond

}  // namespace culvert

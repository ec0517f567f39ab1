#pragma once

// Takes a body's notes, and hands them to the player when the body returns.

#include <culvert/core/detail/hooks.hpp>
#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/graph/detail/replay/call_cache.hpp>
#include <culvert/graph/detail/replay/raw_work_probe.hpp>
#include <culvert/graph/detail/replay/round_player.hpp>
#include <culvert/graph/detail/replay/round_stream.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class RoundRecorder final : public Recording, public OpenRound, RunningBody {
 public:
  RoundRecorder(RoundPlayer& player, const ReplayOptions& options) noexcept
      : Recording(Kind::round, &holdings_),
        OpenRound{&split_early, &keep_for_notes},
        RunningBody{&let_go_early},
        player_(player),
        round_(options.dependencies == Dependencies::from_data, &allocation_at),
        from_data_(options.dependencies == Dependencies::from_data),
        probe_(options.raw_calls == RawCalls::enqueued) {
    // Sharing memory orders work, which is a bad bargain for little of it.
    if (options.dependencies == Dependencies::from_data)
      temporaries.least_bytes = std::size_t{1} << 20;
    is_wary = options.raw_calls == RawCalls::enqueued;
    if (options.raw_calls == RawCalls::anywhere) return;  // It is never started.
    pin_this_library();
    hooks().enqueue_notes = split_all_rounds;
    hooks().await_notes = [](int device) { await_notes({.device = device}); };
  }

  Result<void> start(const CallTarget& target, const Call& call) {
    CULVERT_DETAIL_TRY(meet_stream(Internals::sink(target), call));
    probe_.begin_body(*context);
    if (probe_.is_blind()) player_.note_unwatched();
    outer = std::exchange(innermost_round(), this);
    around = std::exchange(innermost_body(), static_cast<RunningBody*>(this));
    is_ordered = below.is_ordered();
    hold_.prepare({stream, context->device});
    holdings_.lists_touches = in_capture_ || is_ordered;
    is_open_ = true;
    end_declaration();
    return {};
  }

  /// `returned` is the body's result.
  Result<void> end(const Result<void>& returned) {
    close();
    if (!returned) holdings_.note_failure(returned.error());
    release_notes();
    probe_.end_round();
    if (outcome() && round_.size() == 0 && !is_split_) return {};
    const Result<void> played = operate_in(*context, below, {"Replay::run", where_},
                                           [&](Operation& operation) -> Result<void> {
                                             if (is_split_) operation.ending = Ending::fence;
                                             if (is_split_ || outcome())
                                               CULVERT_DETAIL_TRY(holdings_.admit(operation, true));
                                             CULVERT_DETAIL_TRY(outcome());
                                             CULVERT_DETAIL_TRY(play(operation, !is_split_));
                                             player_.end();
                                             return {};
                                           });
    end_hold();
    return played ? outcome() : played;
  }

  /// Drops the notes and all that they held.
  void stop() noexcept {
    if (is_open_ && is_split_) {
      static_cast<void>(
          end(Call{"Replay::run", where_}.fail(cudaErrorUnknown, {"its body threw an exception"})));
    }
    close();
    static_cast<void>(hold_.end());
    if (std::exchange(in_capture_, false)) --lifetimes().capturing_calls;
    below = {};
    context = nullptr;
    scopes = other_scopes = 0;
    has_new_buffers = has_sections_ = is_split_ = false;
    kept_bytes_ = 0;
    shared_memory_.clear();
    end_declaration();
    round_.clear();
    captures_.clear();
    temporaries.clear();
    holdings_.end_round();
    calls_.end_round();
    probe_.end_round();
  }

 private:
  Result<void> meet_stream(const Sink& sink, const Call& call) {
    StreamAccess access{sink, call};
    catch_up(access.stream);
    CULVERT_DETAIL_TRY(access.open());
    if (access.context == nullptr) return call.fail(cudaErrorStreamCaptureInvalidated);
    below = access.sink;
    context = access.context;
    where_ = call.where;
    in_capture_ = access.is_capturing();
    if (in_capture_) {
      ++lifetimes().capturing_calls;
      Operation captured{below, call};
      if (captured.begin() && captured.is_behind(Effect::host_work))
        holdings_.note(Effect::host_work);
      scopes = captured.capture ? captured.capture->pins() : 0;
    } else {
      scopes = access.lane->open_enqueues;
      lane_serial_ = access.lane->serial;
    }
    probe_.begin_round(access);
    player_.begin(*context, access.stream, in_capture_, where_);
    stream = access.stream;
    return {};
  }

  void declare(std::span<const Use> uses) override {
    if (context == nullptr) return;
    declares_ = true;
    is_quick = false;
    for (const Use& use : uses) {
      if (is_owner_error(use.owner)) {
        holdings_.note_failure(explain_owner_error(use.owner, {"Recorder::touching", where_}));
      } else {
        declared_.push_back(use);
        hold_declared(use);
      }
    }
  }
  void hold_declared(const Use& use) {
    hold_all({{&use, 1}});
    if (holdings_.lists_touches)
      each_touch({{&use, 1}}, true, [this](const Use& each) { holdings_.touch(each); });
  }

  Result<void> hold(Operation& /*operation*/, Tracked& owner) override {
    holdings_.hold(owner);
    return {};
  }
  Result<void> hold_found(Operation& /*operation*/, const Footprint& footprint) override {
    holdings_.hold_found(footprint);
    return {};
  }

  Result<void> take(Operation& operation, const Work& work, const Footprint* footprint) override {
    if (work.kind == Work::Kind::raw)
      return take_raw(work.raw, *footprint, operation.call, &operation);
    operation.watch(Activity::of(work, footprint));
    note_effects(work, holdings_);
    note(work, *footprint);
    return {};
  }
  void take_quickly(const Work& work, const Footprint& footprint) override {
    hold_all(footprint);
    note(work, footprint);
  }

  Result<void> call_quickly(const RawWork& work, const Footprint& footprint,
                            const Call& call) override {
    hold_all(footprint);
    bool has_returned = false;
    const ScopeExit unwind{[&] {
      if (!has_returned)
        holdings_.note_failure(call.fail(cudaErrorUnknown, {"its body threw an exception"}));
    }};
    Result<void> result = take_raw(work, footprint, call, nullptr);
    has_returned = true;
    if (!result) holdings_.note_failure(result.error());
    return result;
  }

  bool yield_stream() override {
    if (!is_quick || innermost_round() != this || outer != nullptr) return false;
    split_early(*this);
    return outcome() && !is_default_stream(stream);
  }

  Result<void> run_on_stream(Operation& operation, OperationBody body) override {
    catch_up(stream);
    CULVERT_DETAIL_TRY(outcome());
    return operate_in(*context, below, operation.call, [&](Operation& on_stream) -> Result<void> {
      on_stream.declared = declared_.view();
      if (declares_) CULVERT_DETAIL_TRY(on_stream.prepare(Footprint{on_stream.declared}));
      return body(on_stream);
    });
  }

  void expect_allocation() override {
    look_for_raw_work();
    probe_.expect_work();
  }

  void note_allocation(Tracked& block) override {
    holdings_.hold_new(block, stream);
    has_new_buffers = true;
    probe_.expect_work();
    end_note();
    end_declaration();
  }

  void finish(Operation& /*operation*/, const Result<void>& result) override {
    if (!result && context != nullptr) holdings_.note_failure(result.error());
    end_declaration();
  }

  [[nodiscard]] const Result<void>& outcome() const noexcept { return holdings_.outcome(); }

  CULVERT_DETAIL_HOT void hold_all(const Footprint& footprint) {
    for (const Use& use : footprint.uses) {
      if (use.owner != nullptr) holdings_.hold(*use.owner);
    }
    if (footprint.has_addresses()) holdings_.hold_found(footprint);
  }

  CULVERT_DETAIL_HOT void note(const Work& work, const Footprint& footprint) {
    if (work.kind == Work::Kind::kernel) {
      holdings_.hold_module(work.kernel.owner);
      add(work.kernel, footprint);
    } else if (work.kind == Work::Kind::copy) {
      add(work.copy, footprint);
    } else if (work.kind == Work::Kind::fill) {
      add(work.fill, footprint);
    } else {
      add(work.host, footprint);
    }
    end_note();
  }

  /// Holds the notes back, unless a raw call could overtake them unnoticed.
  CULVERT_DETAIL_HOT void end_note() {
    // Raw calls may follow at any time, or a graph would outlive the pinning of its memory.
    if (scopes != 0 || pins != 0) return split_early(*this);
    look_for_raw_work();
    if (probe_.is_blind()) {
      player_.note_unwatched();
    } else if (hold_.begin()) {
      return;
    }
    split_early(*this);
  }

  void end_hold() {
    if (!hold_.end()) return;
    holdings_.note_failure(Call{"Replay::run", where_}.fail(
        cudaErrorIllegalState,
        {"another thread's call has overtaken the noted operations, after waiting ",
         NoteHold::patience.count(),
         " s for the body to return: wait for that thread outside the body"}));
  }

  CULVERT_DETAIL_HOT void look_for_raw_work() {
    if (round_.size() != 0 && probe_.hold_notes()) fail_as_overtaken();
  }

  void release_notes() {
    hold_.note_enqueuing();
    if (probe_.release_notes()) fail_as_overtaken();
  }
  CULVERT_DETAIL_COLD void fail_as_overtaken() {
    holdings_.note_failure(Call{"Replay::run", where_}.fail(
        cudaErrorIllegalState,
        {"a raw CUDA call in the body has overtaken the operations that were noted before it: make "
         "the call through enqueue, or before the first operation"}));
  }

  /// The operation after `touching` is over, however many notes it made.
  void end_declaration() noexcept {
    is_quick = context != nullptr && !holdings_.lists_touches;
    declares_ = false;
    declared_.clear();
  }

  template <class OneKind>
  CULVERT_DETAIL_HOT void add(const OneKind& work, const Footprint& footprint) {
    round_.add(work, footprint);
    if (from_data_ && !footprint.opaque && footprint.candidates.count != 0 &&
        hides_pointers(footprint))
      round_.make_opaque();
    if (declares_) round_.declare(declared_.view());
  }

  Result<void> play(Operation& operation, bool is_whole) {
    if (round_.size() != 0) {
      if (holdings_.lists_touches) {
        CULVERT_DETAIL_TRY(operation.order(
            [this](VisitUse visit) { each_touch_again(holdings_.touched(), visit); }));
        holdings_.forget_touched();
      }
      // CUDA reads pageable memory in the call or, for a capture, in that of each launch.
      if (holdings_.has(Effect::pageable_source)) {
        operation.note(Effect::pageable_source);
        CULVERT_DETAIL_TRY(operation.await_host_work());
      }
      for (const CapturedWork::SharedMemory& need : shared_memory_)
        CULVERT_DETAIL_TRY(operation.call(need.allow(context->device)));
      shared_memory_.clear();

      operation.watch({.kind = Activity::Kind::round, .round = &holdings_});
      CULVERT_DETAIL_TRY(player_.play(round_, holdings_, operation, is_whole));
      round_.clear();
      if (holdings_.has(Effect::host_work)) CULVERT_DETAIL_TRY(operation.note_host_work());
      if (holdings_.has(Effect::value_waits)) CULVERT_DETAIL_TRY(note_value_wait(operation));
      holdings_.forget(Effect::value_waits);
      if (!in_capture_) holdings_.forget(Effect::host_work);
      holdings_.forget(Effect::pageable_source);
    }
    has_new_buffers = has_sections_ = false;
    return holdings_.end_part(operation);
  }

  void close() noexcept {
    if (!std::exchange(is_open_, false)) return;
    innermost_round() = outer;
    innermost_body() = around;
  }

  // See round_splits.hpp.
  static void split_early(OpenRound& open);
  static void keep_for_notes(OpenRound& open, Tracked& block, std::size_t bytes);
  static void let_go_early(RunningBody& body, Tracked& block);
  [[nodiscard]] Result<void> meet_capture(const Operation& operation) const;
  bool send_lone_kernel();

  // See round_raw_work.hpp.
  /// `operation` is null on the quick path.
  Result<void> take_raw(const RawWork& work, const Footprint& footprint, const Call& call,
                        Operation* operation);
  /// False once for each line. That capture shows whether its work needs one in every round.
  bool was_captured(Location where);
  Result<CapturedWork> capture_afresh(const RawWork& work, const Call& call);
  Result<void> take_pure(const RawWork& work, const Footprint& footprint, const Call& call,
                         Operation* operation, bool is_plain);
  Result<void> note_captured(CapturedWork& captured, const RawWork& work,
                             const Footprint& footprint, const Call& call, Operation* operation);
  void note_need(const CapturedWork::SharedMemory& need);
  static bool has_host_state(const CallIdentity& identity) noexcept;
  void add_captured(CapturedWork& captured, const Footprint& footprint,
                    const CallIdentity* identity);
  [[nodiscard]] RoundStream own_stream() const noexcept;
  Result<void> run_directly(const RawWork& work, const Footprint& footprint, const Call& call,
                            Tally reason = nullptr);

  RoundPlayer& player_;
  Round round_;
  const bool from_data_;
  RoundHoldings holdings_;
  CallCache calls_;
  RawWorkProbe probe_;
  NoteHold hold_;
  List<CapturedWork> captures_;                     ///< Those that serve this round alone.
  List<CapturedWork::SharedMemory> shared_memory_;  ///< What the noted kernels need.
  List<Use> declared_;
  List<Bits> captured_lines_;
  Location where_ = Location::current();
  std::uint64_t lane_serial_ = 0;
  std::size_t kept_bytes_ = 0;  ///< By `keep_for_notes`.
  bool is_open_ = false;        ///< The body is running.
  bool declares_ = false;       ///< `touching` came before this operation.
  bool in_capture_ = false;
  bool has_sections_ = false;  ///< One is held back, and may use any buffer.
  bool needs_graphs_ = false;  ///< Some raw work was such as only a capture can take.
  bool is_split_ = false;      ///< Part of the round is enqueued already.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// Takes a body's notes, and hands them to the player when the body returns or goes to the stream.

#include <culvert/graph/detail/call_cache.hpp>
#include <culvert/graph/detail/round_player.hpp>
#include <culvert/stream/detail/context_hold.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

class RoundRecorder final : public Recorder, public OpenRound {
 public:
  RoundRecorder(RoundPlayer& player, const ReplayOptions& options) noexcept
      : OpenRound{&split_early},
        player_(player),
        round_(options.dependencies == Dependencies::from_data) {}

  using Recorder::touching;
  Recorder& touching(std::span<const Use> uses) override {
    if (context_ == nullptr) return *this;
    declares_ = true;
    for (const Use& use : uses) {
      if (is_lacking(use.owner)) {
        note_failure(explain_lack(use.owner, {"Recorder::touching", where_}));
      } else {
        declared_.push_back(use);
        holdings_.hold({{&use, 1}});
      }
    }
    return *this;
  }

  Result<void> wait(const EventRef& event, Location where) override {
    return enqueue_on({*this, where}, "Recorder::wait", [&](Operation& /*operation*/) {
      return Internals::make<StreamRef>(stream_).wait(event, InCapture::dependency, where);
    });
  }
  Result<void> wait(const StreamRef& other, Location where) override {
    return wait_for_stream({*this, where}, other, "Recorder::wait");
  }

  Result<void> start(const Target& target) {
    const Call call{"Replay::run", target.location()};
    if (context_ != nullptr)
      return call.fail(cudaErrorIllegalState, {"it was called from its own body"});
    StreamAccess access{Internals::sink(target), call};
    catch_up(access.stream);
    CULVERT_DETAIL_TRY(access.open());
    if (access.context == nullptr) return call.fail(cudaErrorStreamCaptureInvalidated);
    stream_ = Internals::sink(target);
    context_ = access.context;
    where_ = call.where;
    in_capture_ = access.is_capturing();
    if (in_capture_) {
      Operation captured{target, call.operation};
      has_host_work_ = captured.begin() && captured.is_behind_deferred_host_work();
      scopes = captured.capture ? captured.capture->pins() : 0;
    } else {
      scopes = access.lane->open_enqueues;
    }
    player_.begin(*context_, access.stream, in_capture_, where_);
    stream = access.stream;
    outer = std::exchange(this_thread().round, this);
    is_open_ = true;
    return {};
  }

  /// `returned` is the body's result.
  Result<void> finish(const Result<void>& returned) {
    close();
    if (outcome_) outcome_ = returned;
    if (outcome_ && round_.size() == 0 && !is_split_) return {};
    return submit_in(*context_, direct(), "Replay::run", [&](Operation& operation) -> Result<void> {
      if (is_split_) operation.set_fenced(true);
      if (is_split_ || outcome_) CULVERT_DETAIL_TRY(holdings_.admit(operation, true));
      CULVERT_DETAIL_TRY(outcome_);
      CULVERT_DETAIL_TRY(play(operation, !is_split_));
      player_.end();
      return {};
    });
  }

  /// Drops the notes and all that they held.
  void stop() noexcept {
    if (is_open_ && is_split_) {
      static_cast<void>(finish(
          Call{"Replay::run", where_}.fail(cudaErrorUnknown, {"its body threw an exception"})));
    }
    close();
    if (Watcher* const watching = watcher()) watching->forget(*this);
    stream_ = {};
    context_ = nullptr;
    outcome_ = {};
    scopes = 0;
    has_newborns = is_split_ = has_host_work_ = has_pageable_source_ = false;
    end_declaration();
    round_.clear();
    captures_.clear();
    holdings_.clear();
    calls_.end_round();
  }

 private:
  void note(const KernelWork& work, const Footprint& footprint) override {
    holdings_.hold_module(work.owner);
    take_note(work, footprint);
  }
  void note(const CopyWork& work, const Footprint& footprint) override {
    take_note(work, footprint);
  }
  void note(const FillWork& work, const Footprint& footprint) override {
    take_note(work, footprint);
  }
  void note(const HostWork& work, const Footprint& footprint) override {
    has_host_work_ = true;
    holdings_.hold(work.owner);
    take_note(work, footprint);
  }

  Result<void> note_section(RawBody body, Location where) override {
    return submit_to({*this, where}, "Recorder::section", [&](Operation& operation) {
      return operation.submit_raw({.uses = {}, .opaque = true}, body, RawCaller::section);
    });
  }

  Result<void> note(const RawWork& work, const Footprint& footprint,
                    Operation& operation) override {
    holdings_.hold(footprint);
    const CallIdentity* const identity = work.identity;
    if (in_capture_ || scopes != 0 || stream == CU_STREAM_LEGACY || is_collective(identity))
      return run_directly(work, footprint, operation.call);
    const bool is_plain = player_.way() == Way::plain && !needs_graphs_;
    CapturedWork* captured = identity != nullptr ? calls_.find(*identity, footprint) : nullptr;
    if (is_plain && (captured == nullptr || captured->steps.empty()))
      return run_directly(work, footprint, operation.call);
    if (captured == nullptr) {
      CULVERT_DETAIL_ASSIGN(captured, capture_now(work, operation.call));
      if (captured == nullptr) return {};
    }
    const CaptureState& contents = *captured->lease->contents;
    if (has_host_work_ && contents.has_pageable_source) {
      return operation.call.refused_in_capture(
          "a section would read pageable memory before the callback ahead of it has run: give the "
          "copy to the Recorder");
    }
    needs_graphs_ = needs_graphs_ || contents.has_conditionals;
    has_pageable_source_ = has_pageable_source_ || contents.has_pageable_source;
    has_host_work_ = has_host_work_ || contents.has_host_work;
    operation.watch(work.caller == RawCaller::section ? Deed{Deed::Kind::graph, &contents}
                                                      : Deed{Deed::Kind::raw, nullptr, &footprint});
    add_captured(*captured, footprint, identity);
    if (work.caller == RawCaller::section) round_.share_any();  // It may use any handle.
    return {};
  }

  static bool is_collective(const CallIdentity* identity) noexcept {
    for (std::size_t i = 0; identity != nullptr && i < identity->count; ++i) {
      if (identity->parameters[i].role == Role::collective) return true;
    }
    return false;
  }

  void note_allocation(Tracked& block) override {
    holdings_.hold_newborn(block);
    has_newborns = true;
  }

  void note_failure(const Error& error) override {
    if (context_ != nullptr && outcome_) outcome_ = error;
  }

  void end_declaration() noexcept override {
    declares_ = false;
    declared_.clear();
  }

  template <class Work>
  CULVERT_DETAIL_HOT void add(const Work& work, const Footprint& footprint) {
    round_.add(work, footprint);
    if (declares_) round_.declare(declared_.view());
  }

  template <class Work>
  CULVERT_DETAIL_HOT void take_note(const Work& work, const Footprint& footprint) {
    add(work, footprint);
    holdings_.hold(footprint);
    if (scopes != 0) split_early(*this);  // Raw calls may follow at any time.
  }

  void add_captured(CapturedWork& captured, const Footprint& footprint,
                    const CallIdentity* identity) {
    const std::size_t first = round_.size();
    const auto share_handles = [&] {
      for (std::size_t i = 0; identity != nullptr && i < identity->count; ++i) {
        const auto& [size, role] = identity->parameters[i];
        if (role != Role::handle && role != Role::generator) continue;
        Bits handle = 0;
        pack(&handle, identity->values[i], size);
        round_.share(2 * handle);
      }
    };
    // The watcher takes each call for one operation.
    if (captured.steps.empty() || watcher() != nullptr) {
      holdings_.hold(captured.lease.get());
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

  /// Runs the callable with the stream's context current. What it gives to the stream is its own.
  Result<void> run(const RawWork& work, const Call& call) {
    const Setting aside{this_thread().round, outer};
    if (work.caller != RawCaller::culvert && stream_.lane != nullptr) stream_.lane->expose();
    ContextHold current;
    CULVERT_DETAIL_TRY(call(current.begin(*context_)));
    return work.body(stream);
  }

  Result<void> run_directly(const RawWork& work, const Footprint& footprint, const Call& call) {
    split_early(*this);
    CULVERT_DETAIL_TRY(outcome_);
    is_split_ = true;
    player_.note_direct_work();
    if (watcher() == nullptr || work.caller == RawCaller::section) return run(work, call);
    const Setting aside{this_thread().round, outer};
    return submit_in(*context_, Internals::make<Target>(stream_, call.where), call.operation,
                     [&](Operation& operation) {
                       return operation.submit_raw(footprint, work.body, work.caller);
                     });
  }

  /// Null if the callable enqueued nothing. That is not remembered: its work may have gone to
  /// another stream, and must do so again.
  Result<CapturedWork*> capture_now(const RawWork& work, const Call& call) {
    const Setting aside{this_thread().round, outer};
    ContextScope scope;
    CULVERT_DETAIL_TRY(call(scope.enter(context_->handle)));
    // A library may allocate at its first call.
    const CaptureMode mode =
        work.caller == RawCaller::section ? CaptureMode::this_thread : CaptureMode::relaxed;
    CULVERT_DETAIL_ASSIGN(Graph graph, culvert::capture(
                                           Internals::make<Target>(stream_, call.where),
                                           [&] { return run(work, call); }, mode));
    CULVERT_DETAIL_ASSIGN(CapturedWork captured, CapturedWork::of(std::move(graph), call));
    player_.note_capture();
    if (captured.whole.nodes == 0) return static_cast<CapturedWork*>(nullptr);
    if (work.identity != nullptr) {
      captured.take_apart();
      if (CallCache::is_repeatable(*work.identity, call))
        return &calls_.insert(std::move(captured));
    }
    return &captures_.push_back(std::move(captured));
  }

  /// Enqueues the notes so far. The holdings stay, so one fence at the round's end does for all.
  static void split_early(OpenRound& open) {
    auto& self = static_cast<RoundRecorder&>(open);
    const Thread& thread = this_thread();
    if (!self.outcome_ || thread.in_callback || thread.sweeping) return;
    if (self.round_.size() == 0 && !self.holdings_.has_unadmitted()) return;
    const Setting aside{this_thread().round, self.outer};
    self.outcome_ =
        submit_in(*self.context_, self.direct(), "Replay::run", [&](Operation& operation) {
          // The notes are no part of a capture that began in the body.
          if (operation.is_capturing() != self.in_capture_) return Result<void>{};
          self.is_split_ = true;
          if (self.round_.size() != 0) self.player_.note_split();
          Result<void> played = self.holdings_.admit(operation, false);
          if (played) played = self.play(operation, false);
          operation.set_fenced(false);
          return played;
        });
  }

  Result<void> play(Operation& operation, bool is_whole) {
    if (round_.size() != 0) {
      // CUDA reads pageable memory in the call or, for a capture, in that of each launch.
      if (has_pageable_source_ && operation.capture) operation.note_pageable_source();
      if (has_pageable_source_) CULVERT_DETAIL_TRY(operation.await_host_work());
      operation.watch({Deed::Kind::round, static_cast<const Recorder*>(this)});
      CULVERT_DETAIL_TRY(player_.play(round_, holdings_, operation, is_whole));
      round_.clear();
      if (has_host_work_) CULVERT_DETAIL_TRY(operation.note_host_work());
      has_host_work_ = has_host_work_ && in_capture_;
      has_pageable_source_ = false;
    }
    has_newborns = false;
    return holdings_.end_part(operation);
  }

  void close() noexcept {
    if (std::exchange(is_open_, false)) this_thread().round = outer;
  }

  [[nodiscard]] Target direct() const noexcept { return Internals::make<Target>(stream_, where_); }

  RoundPlayer& player_;
  Round round_;
  RoundHoldings holdings_;
  CallCache calls_;
  List<CapturedWork> captures_;  ///< Those that serve this round alone.
  List<Use> declared_;
  Location where_ = Location::current();
  bool is_open_ = false;  ///< The body is running.
  bool in_capture_ = false;
  bool needs_graphs_ = false;  ///< Some raw work was such as only a capture can take.
  bool is_split_ = false;      ///< Part of the round is enqueued already.
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

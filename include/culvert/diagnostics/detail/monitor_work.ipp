#pragma once

// What the monitor does before and after each piece of work.

#include <culvert/diagnostics/detail/monitor.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail::monitoring {

/// Whether it keeps the GPU or a callback busy, unlike an event or a value operation.
constexpr bool takes_time(Deed::Kind kind) noexcept {
  return kind != Deed::Kind::record && kind != Deed::Kind::wait && kind != Deed::Kind::values;
}

inline void Monitor::see(Operation& operation, const Deed& deed) {
  if (!operation.watched) operation.watched = Ref<Attachment>::adopt(new Watched);
  auto& watched = static_cast<Watched&>(*operation.watched);
  const bool is_kernel = deed.kind == Deed::Kind::kernel;
  // The parts of one call, such as those of a fill, count as one piece of work.
  const bool continues = watched.is_open && !watched.is_awaited && deed.footprint != nullptr &&
                         !is_kernel && watched.kind != Deed::Kind::kernel &&
                         takes_time(watched.kind);
  if (!continues) close(operation, watched, true);

  watched.site =
      &site_of(operation.call, is_kernel ? static_cast<const KernelWork*>(deed.what) : nullptr);
  ask_driver(deed, watched);
  const bool is_deferred = operation.is_deferred();
  if (!is_deferred && watched.track == nullptr) watched.track = track_of(operation);
  if (!is_deferred && watched.track == nullptr) return;
  if (!is_deferred && is_kernel && (faults_ || bounds_)) {
    watched.track->order.lock();
    watched.holds_order = true;
  }
  // A round is a piece of work only as a graph. Otherwise its steps follow one by one.
  const bool opens = !is_deferred && deed.kind != Deed::Kind::record &&
                     (deed.kind != Deed::Kind::round || !wants_plain_rounds);
  const bool is_timed = opens && !continues && times_ && takes_time(deed.kind);
  if (is_timed) watched.slice.enqueued = host_time();
  {
    const Guard guard{*this};
    if (deed.kind == Deed::Kind::graph) {
      const auto* const contents = static_cast<const CaptureState*>(deed.what);
      if (contents != nullptr) watched.script = contents->watched;
      if (deed.exec != nullptr) watched.marks = deed.exec->history().watched;
    } else if (deed.kind == Deed::Kind::round) {
      watched.round = Ref<Script>{&script_of(deed.what)};
      watched.next_in_round = 0;
      recorders_.put(address_of(deed.what), new Script{findings_});
    }
    list_steps(operation, deed, watched);
    if (is_deferred) {
      note_deferred(operation, deed, watched);
    } else {
      watched.track->has_raw_work = operation.lane->is_foreign();
      if (!continues) watched.kind = deed.kind;
      note_enqueued(watched, deed);
      if (is_timed) begin_slice(watched);
    }
    watched.has_findings = watched.has_findings || !findings_.waiting.empty();
    steps_.clear();
  }
  if (is_deferred) return;
  if (deed.kind == Deed::Kind::copy && deed.footprint != nullptr && !continues) {
    const auto& copy = *static_cast<const CopyWork*>(deed.what);
    watched.slice.bytes = copy.width * copy.rows;
  }
  const bool may_copy =
      deed.footprint != nullptr && (deed.kind == Deed::Kind::copy || deed.kind == Deed::Kind::raw);
  for (std::size_t i = 0; may_copy && i != deed.footprint->uses.size(); ++i) {
    const Use& use = deed.footprint->uses[i];
    const bool is_pageable = use.owner != nullptr
                                 ? use.owner->residence == Residence::pageable
                                 : i < watched.strays.size() && watched.strays[i].is_pageable;
    // A copy to pageable memory is over when it returns.
    if (is_pageable && use.access == Access::write) watched.is_awaited = true;
  }
  watched.is_open = opens;
  if (is_timed && !watched.slice.start)
    watched.slice.start =
        Moment::record(watched.track->station, operation.stream, watched.track->row);
}

inline void Monitor::note_enqueued(Watched& watched, const Deed& deed) {
  Track& track = *watched.track;
  if (races_) model_.begin(track);
  const auto* const script = deed.kind == Deed::Kind::round ? watched.round.get()
                             : deed.kind == Deed::Kind::graph
                                 ? static_cast<const Script*>(watched.script.get())
                                 : nullptr;
  const List<Step>& steps = script != nullptr ? script->steps : steps_;
  play(track, steps);
  if (races_ && deed.kind == Deed::Kind::graph && script == nullptr) model_.add_unseen_graph(track);
  for (const Step& step : steps) {
    if (step.kind != Step::Kind::stray) continue;
    static_cast<BufferNote&>(*step.ledger).suspect(*step.site);
    watched.written.push_back(step.ledger);
  }
  if (!takes_time(deed.kind) && deed.kind != Deed::Kind::record) track.last_enqueued = 0;

  // A step of a round was seen when it was noted, with its own line and its uses.
  const Sighting* noted = nullptr;
  const auto* const launch = static_cast<const KernelWork*>(deed.what);
  if (watched.round && deed.footprint == nullptr && deed.kind <= Deed::Kind::raw) {
    const List<Sighting>& all = watched.round->sightings;
    for (std::size_t i = watched.next_in_round; noted == nullptr && i != all.size(); ++i) {
      const bool is_same =
          deed.kind == Deed::Kind::raw ? all[i].kind >= Deed::Kind::raw : all[i].kind == deed.kind;
      if (!is_same) continue;
      noted = &all[i];
      watched.next_in_round = i + 1;
      watched.site = noted->site;
      watched.kind = noted->kind;
      watched.script = noted->script;
    }
  }
  if (!watched.holds_order) return;
  Sighting& sighting = *(watched.sighting = &track.add_sighting());
  sighting.site = watched.site;
  sighting.kind = Deed::Kind::kernel;
  sighting.enqueuing = &this_thread();
  if (noted != nullptr) {
    sighting.shape = noted->shape;
    sighting.arguments = noted->arguments;
    sighting.ranges = noted->ranges;
  } else {
    sighting.note_launch(*launch,
                         deed.footprint != nullptr ? deed.footprint->uses : std::span<const Use>{});
  }
}

inline void Monitor::begin_slice(Watched& watched) const {
  constexpr std::int64_t soon = 50'000;
  Track& track = *watched.track;
  Slice& slice = watched.slice;
  const unsigned waits = hidden_waits_;
  // Where nothing can have come between two operations, one event serves both.
  slice.is_chained = slice.enqueued - std::exchange(track.last_enqueued, 0) < soon &&
                     track.hidden_waits == waits && !track.has_raw_work &&
                     track.role == Strand::Role::alone && watched.kind != Deed::Kind::scope_end;
  track.hidden_waits = waits;
  if (slice.is_chained) slice.start = track.last_end;
  if (watched.kind == Deed::Kind::scope_end) slice.start = std::move(track.scope_start);
}

inline void Monitor::close(Operation& operation, Watched& watched, bool succeeded) {
  if (!std::exchange(watched.is_open, false)) return;
  Track& track = *watched.track;
  Slice& slice = watched.slice;
  const bool begins_scope = watched.kind == Deed::Kind::scope_begin;
  Ref<Moment> end;
  if (slice.start && succeeded && !begins_scope)
    end = Moment::record(track.station, operation.stream, track.row);
  const bool is_numbered =
      (watched.holds_order || faults_ || bounds_) && track.beacon.word != nullptr;
  if (is_numbered && !std::exchange(watched.holds_order, true)) track.order.lock();

  std::uint32_t number = 0;
  Slice* whole = nullptr;
  if (is_numbered || slice.start || watched.is_awaited) {
    const Guard guard{*this};
    if (is_numbered) {
      Sighting& sighting = watched.sighting != nullptr ? *watched.sighting : track.add_sighting();
      sighting.site = succeeded ? watched.site : nullptr;
      sighting.kind = watched.kind;
      sighting.enqueuing = nullptr;
      sighting.script = std::move(watched.script);
      sighting.marks = std::move(watched.marks);
      number = track.numbered;
    }
    for (const Ref<Ledger>& ledger : watched.written) {
      auto& note = static_cast<BufferNote&>(*ledger);
      if (!note.last_track) unchecked_.push_back(ledger);
      note.last_track = Ref<Track>{&track};
      note.last_number = number + (begins_scope ? 1 : 0);
    }
    if (watched.is_awaited && succeeded && races_) {
      model_.learn(*model_.stamp(track));
      watched.has_findings = true;
    }
    if (begins_scope && !track.scope_start) track.scope_start = std::move(slice.start);
    if (end) {
      slice.site = watched.site;
      slice.ribbon = track.ribbon;
      slice.awaited.swap(track.awaited);
      track.last_end = slice.end = end;
      track.last_enqueued = slice.enqueued;
      whole = new Slice{std::exchange(slice, {})};
    }
  }
  if (is_numbered && !begins_scope)
    driver().StreamWriteValue32(operation.stream, track.beacon.on_device, number, 0);
  if (std::exchange(watched.holds_order, false)) track.order.unlock();
  if (whole != nullptr) timeline.add(whole);
  if (slice.enqueued != 0) slice = {};
  watched.sighting = nullptr;
  watched.is_awaited = false;
  if (!watched.round) watched.written.clear();  // Any step of a round may be the writer.
}

inline void Monitor::finish(Operation& operation, bool succeeded) {
  auto* const watched = static_cast<Watched*>(operation.watched.get());
  if (watched != nullptr) close(operation, *watched, succeeded);
  if (races_ && (operation.capture || (watched != nullptr && watched->has_findings))) {
    const Guard guard{*this, true};
    // A conditional node does all that its bodies do.
    if (operation.capture && operation.capture->watched) {
      Script& script = script_of(*operation.capture);
      for (const Step& step : std::exchange(script.of_bodies, {})) {
        script.branches.add(script.branch_of(operation.stream, false), step);
        if (operation.capture->parent)
          script_of(*operation.capture->parent).of_bodies.push_back(step);
      }
    }
  }
  operation.watched.reset();
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail::monitoring

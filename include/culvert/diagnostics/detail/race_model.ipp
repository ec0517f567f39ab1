#pragma once

#include <culvert/diagnostics/detail/race_model.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail::monitoring {

inline Strand::Strand(RaceModel& of, std::string name, Role its_role, int its_device)
    : model(of),
      source(Ref<Source>::adopt(new Source{std::move(name)})),
      role(its_role),
      device(its_device) {
  model.strands_.push_back(this);
  if (role == Role::legacy) ++model.legacies_;
}

inline Strand::~Strand() {
  model.strands_.erase(this);
  model.waiting_.erase(this);
  if (role == Role::legacy) --model.legacies_;
}

inline void RaceModel::add(Strand& strand, const Step& step) {
  switch (step.kind) {
    case Step::Kind::stray: return;
    case Step::Kind::birth:
      if (of_capture_ == nullptr) step.ledger->birth = stamp(strand);
      return;
    case Step::Kind::admit:
      if (of_capture_ == nullptr) wait(strand, step.ledger->birth);
      return;
    case Step::Kind::scope_begin:
      for (const Ledger::Scope& scope : step.ledger->scopes) {
        if (step.writes || scope.writes) wait(strand, scope.end);
      }
      return;
    case Step::Kind::scope_end:
      step.ledger->scopes.erase_if([&](const Ledger::Scope& scope) {
        return scope.end->orders_nothing() ||
               (scope.source.get() == strand.source.get() && scope.writes == step.writes);
      });
      step.ledger->scopes.push_back({stamp(strand), strand.source, step.writes});
      return;
    case Step::Kind::record: {
      Stamp& made = records_.put(step.number, stamp(strand).detach());
      made.is_from_graph = step.is_unsure;
      made.is_exposed = step.is_exposed;
      return;
    }
    case Step::Kind::wait: {
      Stamp* const until = recorded(step.number);
      return Stamp::is_trusted(until, step.is_unsure) ? wait(strand, Ref<Stamp>{until})
                                                      : submit(strand, {Step::Kind::wait_unseen});
    }
    default: return submit(strand, step);
  }
}

inline void RaceModel::submit(Strand& strand, const Step& step) {
  if (strand.held.empty()) {
    if (take(strand, step)) return step.kind == Step::Kind::store ? resume() : void();
    waiting_.push_back(&strand);
  }
  strand.held.push_back(step);
  while (strand.held.size() - strand.taken > most_held) force(strand);
}

inline bool RaceModel::take(Strand& strand, const Step& step) {
  switch (step.kind) {
    case Step::Kind::access:
      access(strand, step);
      blur_words(strand, step);
      return true;
    case Step::Kind::signal: {
      const Word& word = ledger_of(step).word_at(step.region.begin);
      strand.known.join(word.unknown);
      for (const Word::Store& store : word.stores) strand.known.join(store.known);
      blur_words(strand, step);
      return true;
    }
    case Step::Kind::record:
      join(step.stamp->known, strand);
      step.stamp->pending_on = nullptr;
      return true;
    case Step::Kind::wait:
      if (step.stamp->pending_on != nullptr) return false;
      strand.known.join(step.stamp->known);
      return true;
    case Step::Kind::store:
      join(ledger_of(step).word_at(step.region.begin).store(step.number), strand);
      return true;
    case Step::Kind::wait_value: return pass_value_wait(strand, step);
    default:
      for (const Strand* other : strands_) join(strand.known, *other);
      return true;
  }
}

/// The wait may end at the first store from which on the comparison has held.
inline bool RaceModel::pass_value_wait(Strand& strand, const Step& step) {
  const Word& word = ledger_of(step).word_at(step.region.begin);
  const auto is_enough = [&step](std::uint64_t value) {
    return step.region.end - step.region.begin == 8
               ? is_met(step.comparison, value, step.number)
               : is_met(step.comparison, static_cast<std::uint32_t>(value),
                        static_cast<std::uint32_t>(step.number));
  };
  std::size_t first = word.stores.size();
  while (first != 0 && is_enough(word.stores[first - 1].value)) --first;
  if (first == word.stores.size()) return false;
  strand.known.join(word.stores[first].known);
  if (first == 0) strand.known.join(word.unknown);
  return true;
}

inline void RaceModel::access(Strand& strand, const Step& step) {
  List<Ref<Trail>>& trails = ledger_of(step).trails;
  Trail* own = nullptr;
  trails.erase_if([&](const Ref<Trail>& trail) {
    const bool is_alike = &trail->site == step.site && trail->writes == step.writes;
    const bool is_done = trail->newest <= trail->source->done;
    if (trail->source.get() == strand.source.get()) {
      if (!is_alike) return is_done;
      if (is_done) trail->visits.clear();
      own = trail.get();
      return false;
    }
    if (is_done || (!is_alike && !step.writes && !trail->writes)) return is_done;
    const std::uint64_t known = strand.known.latest_of(*trail->source);
    if (trail->newest <= known) {
      return is_alike && !step.is_brief && trail->visits.size() == 1 &&
             trail->visits[0].region == step.region;
    }
    if (!step.writes && !trail->writes) return false;
    const Region* const clash = trail->clash(step.region, known);
    if (clash != nullptr && findings_.is_new(trail->site, *step.site, 0))
      report(strand, step, *trail, shared_bytes(step.region, *clash));
    return false;
  });
  if (step.is_brief) return;
  if (own == nullptr) {
    own = new Trail{*strand.source, *step.site, step.writes};
    trails.push_back(Ref<Trail>::adopt(own));
  }
  own->add(step.region, ++strand.now);
}

/// Work that may write a word leaves its value unknown.
inline void RaceModel::blur_words(const Strand& strand, const Step& step) {
  if (!step.writes) return;
  List<Word>& words = ledger_of(step).words;
  std::size_t at = first_from(words, step.region.begin);
  for (; at != words.size() && words[at].address < step.region.end; ++at) {
    Word& word = words[at];
    if (!overlaps(step.region, Region::range(word.address, 1))) continue;
    for (const Word::Store& store : word.stores) word.unknown.join(store.known);
    word.stores.clear();
    word.has_unknown = true;
    join(word.unknown, strand);
  }
}

inline void RaceModel::report(const Strand& strand, const Step& step, const Trail& earlier,
                              const SharedBytes& shared) {
  const Ledger& buffer = *step.ledger;
  const std::string bytes = buffer.made != nullptr
                                ? text({shared.first - buffer.begin, " to ",
                                        shared.last - buffer.begin, " of ", buffer.describe()})
                                : text({reinterpret_cast<const void*>(shared.first), " to ",
                                        reinterpret_cast<const void*>(shared.last)});
  const std::string& here = strand.source->name;
  const std::string& there = earlier.source->name;
  findings_.waiting.push_back(
      {cudaErrorIllegalState, "the race check",
       text({"nothing orders two ",
             of_capture_ != nullptr ? "branches of a capture" : "operations",
             " that share ",
             shared.bytes,
             " bytes, from ",
             bytes,
             ":\n    ",
             earlier.site.describe(),
             earlier.writes ? " writes" : " reads",
             " them on ",
             there,
             "\n    ",
             step.site->describe(),
             step.writes ? " writes" : " reads",
             " them on ",
             here,
             "\n    to mend it, make ",
             here,
             " wait for ",
             there,
             " before ",
             step.site->file,
             ":",
             step.site->line,
             ", as with second.wait(first)"}),
       step.site->location()});
}

inline void RaceModel::resume() {
  for (bool moved = !waiting_.empty(); moved;) {
    moved = false;
    for (Strand* strand : waiting_) {
      List<Step>& held = strand->held;
      for (; strand->taken != held.size() && take(*strand, held[strand->taken]); moved = true) {
        ++strand->taken;
        ++strand->progress;
      }
      if (2 * strand->taken < held.size()) continue;
      held = {held.begin() + strand->taken, held.end()};
      strand->taken = 0;
    }
    waiting_.erase_if([](const Strand* strand) { return strand->held.empty(); });
  }
}

inline Strand* RaceModel::holding_write(std::uint64_t address) const noexcept {
  for (Strand* strand : waiting_) {
    for (std::size_t i = strand->taken; !strand->is_forced && i != strand->held.size(); ++i) {
      const Step& step = strand->held[i];
      if (step.writes && overlaps(step.region, Region::range(address, 1))) return strand;
    }
  }
  return nullptr;
}

inline void RaceModel::force(Strand& strand) {
  strand.is_forced = true;
  for (const std::uint64_t before = strand.progress; strand.progress == before;) {
    Step& step = strand.held[strand.taken];
    Strand* const cause =
        step.kind == Step::Kind::wait ? step.stamp->pending_on : holding_write(step.region.begin);
    if (cause != nullptr && !cause->is_forced) {
      force(*cause);
    } else {
      step.kind = Step::Kind::wait_unseen;
      resume();
    }
  }
  strand.is_forced = false;
}

inline void RaceModel::learn(Ledger& ledger, std::uint64_t address, std::uint64_t value) {
  while (true) {
    const List<Word::Store>& stores = ledger.word_at(address).stores;
    for (std::size_t i = stores.size(); i-- != 0;) {
      if (stores[i].value == value) return stores[i].known.tell_host();
    }
    Strand* const writer = holding_write(address);
    if (writer == nullptr) break;
    force(*writer);
  }
  Word& word = ledger.word_at(address);
  if (word.has_unknown) return word.unknown.tell_host();
  for (Strand* strand : strands_) strand->source->done = strand->now;
  word.store(value);  // So that reading it again tells nothing new.
  resume();
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail::monitoring

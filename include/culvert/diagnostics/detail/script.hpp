#pragma once

// The work of a capture or of a round, which counts each time that it is enqueued. Calls no CUDA.

#include <culvert/diagnostics/detail/race_model.hpp>
#include <culvert/diagnostics/detail/sighting.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail::monitoring {

struct Script final : Note {
  explicit Script(Findings& findings) : branches(findings, &memory) {}

  bool is_spent() override { return steps.empty() && sightings.empty(); }

  /// The branch that `stream` is in. One that raw calls forked counts as behind all others.
  Strand& branch_of(CUstream stream, bool is_forking) {
    if (auto* const known = streams.find<Strand>(address_of(stream))) return *known;
    Strand& made =
        streams.put(address_of(stream), new Branch{branches, "stream " + describe_stream(stream)});
    if (!is_forking) branches.add(made, {Step::Kind::wait_unseen});
    return made;
  }

  List<Step> steps;  ///< In the order of the calls, which is one order that a launch may take.
  List<Sighting> sightings;

  // For the races within a capture:
  Ledger memory;
  RaceModel branches;
  Table streams;
  List<Step> of_bodies;  ///< What the conditional node that is being added does.

 private:
  struct Branch final : Strand {
    using Strand::Strand;
    bool is_spent() override { return false; }
  };
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail::monitoring

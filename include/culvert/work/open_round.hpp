#pragma once

// A `Replay` may hold a body's operations back until the body returns. What the body gives straight
// to the stream must not overtake them, so each such call first has them enqueued.

#include <culvert/core/detail/process.hpp>
#include <culvert/work/note_hold.hpp>

#include <cuda.h>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class Tracked;

/// The body of a round of either kind, while it runs on this thread.
struct RunningBody {
  void (*let_go)(RunningBody&, Tracked&);  ///< Leaves a block to the tracking of its uses.
  RunningBody* around = nullptr;
};

/// A round that may hold notes back. It is set aside while it runs a callable.
struct OpenRound {
  void (*split)(OpenRound&) = nullptr;  ///< Enqueues what has been noted so far.
  /// Sees that memory of that size, whose last owner is going, outlasts the notes so far.
  void (*outlast)(OpenRound&, Tracked&, std::size_t) = nullptr;
  OpenRound* outer = nullptr;  ///< The round in whose body this one runs.
  CUstream stream = nullptr;
  int scopes = 0;        ///< The open `Enqueue`s that it counts. Meanwhile nothing is held back.
  int other_scopes = 0;  ///< Those of them on other streams, which count only if begun in it.
  int pins = 0;          ///< The `with_pinned`s begun in it. Meanwhile nothing is held back either.
  /// The first contents of a new buffer are held back, and work on any stream may need them.
  bool has_new_buffers = false;
  bool is_ordered = false;  ///< Its stream is, so work on other such streams must not overtake it.
  bool is_wary = false;     ///< Raw calls for another stream may wait for its stream too.
};

struct OpenRounds {
  static constexpr char part[] = "OpenRounds";

  OpenRound* innermost = nullptr;
  RunningBody* body = nullptr;
};

/// The calling thread's. May be null.
CULVERT_DETAIL_LOCAL inline OpenRound*& innermost_round() noexcept {
  return thread_part<OpenRounds>().innermost;
}

CULVERT_DETAIL_LOCAL inline RunningBody*& innermost_body() noexcept {
  return thread_part<OpenRounds>().body;
}

enum class Splitting : unsigned char { needed, also_ordered, other_wary, all };

inline bool must_split(const OpenRound& round, CUstream stream, Splitting which) noexcept {
  if (which == Splitting::other_wary) return round.is_wary && stream != round.stream;
  // The legacy stream and the blocking ones wait for each other.
  const bool may_follow = stream == round.stream || stream == CU_STREAM_LEGACY ||
                          (round.stream == CU_STREAM_LEGACY && stream != nullptr);
  return which == Splitting::all || may_follow || round.has_new_buffers ||
         (which == Splitting::also_ordered && round.is_ordered);
}

/// Splits `round` and those around it, the outermost first. Those that are `needed` have new
/// buffers, or work that `stream`, which may be null, could wait for.
inline void split_rounds(OpenRound* round, CUstream stream, Splitting which = Splitting::needed) {
  if (round == nullptr) return;
  split_rounds(round->outer, stream, which);
  if (must_split(*round, stream, which)) round->split(*round);
}

/// Call it before memory is released that no round holds.
inline void outlast_notes(Tracked& block, std::size_t bytes) {
  for (OpenRound* round = innermost_round(); round != nullptr; round = round->outer)
    round->outlast(*round, block, bytes);
}

inline void split_all_rounds() { split_rounds(innermost_round(), nullptr, Splitting::all); }

/// Waits for what other threads' rounds hold back for `place`.
inline void await_notes(const WorkPlace& place) {
  if (!NoteHold::is_to_await(place)) return;
  split_all_rounds();
  NoteHold::await(place);
}

/// For a call that enqueues nothing, and so neither splits a round nor waits for one.
struct RoundsAside {
  Setting<OpenRound*> own{innermost_round(), nullptr};
  Setting<bool> others{NoteHold::is_excused(), true};
};

/// Call it before work goes to `stream`, and before the host asks about its work.
inline void catch_up(CUstream stream) {
  if (stream == nullptr) return;
  split_rounds(innermost_round(), stream);
  await_notes({stream});
}

/// Counts an `Enqueue` on `stream` that begins, with 1, or ends, with -1.
inline void count_scope(CUstream stream, int change) noexcept {
  for (OpenRound* round = innermost_round(); round != nullptr; round = round->outer) {
    if (round->stream != stream) {
      if (!round->is_wary || round->other_scopes + change < 0) continue;
      round->other_scopes += change;
    }
    if (round->scopes + change >= 0) round->scopes += change;
  }
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

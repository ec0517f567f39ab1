#pragma once

// Work on an ordered stream waits for earlier work on the others that touches the same bytes.
//
// A fence is recorded right after each piece of work. One that was recorded on demand could land
// behind a kernel that waits for the consumer.

#include <culvert/core/detail/word_set.hpp>
#include <culvert/lifetime/detail/cache.hpp>
#include <culvert/lifetime/detail/owned_lane.hpp>
#include <culvert/work/access_log.hpp>
#include <culvert/work/destination.hpp>
#include <culvert/work/touches.hpp>

#include <atomic>
#include <cstdint>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class Operation;
class Turn;

/// The order among the ordered streams of the process, or among those in one capture.
class Ordering {
 public:
  /// Notes that the work from `end` on is behind a value wait, and so perhaps behind work that has
  /// not been enqueued yet. In a capture `end` has no fence.
  void note_value_wait(const Position& end);

  /// Notes that `later` now waits for `earlier` up to `tick`, and for the value waits ahead of
  /// that.
  void note_join(std::uint64_t earlier, Tick tick, std::uint64_t later, Tick later_tick);

  /// Notes that the host has waited for `lane` up to `tick`, so that no stream needs to.
  void note_done(std::uint64_t lane, Tick tick);

  /// Forgets the work that is done. Not in a capture.
  void prune();

 private:
  friend class Turn;

  struct ValueWait {
    Position ahead_of;  ///< The first work that it holds up.
    Position end;
  };

  [[nodiscard]] bool is_behind(std::uint64_t lane, const Position& end) const noexcept;
  /// A value wait that holds up some of `awaited`, but not `lane`. Null if none does.
  [[nodiscard]] const ValueWait* find_value_wait(const Positions& awaited,
                                                 std::uint64_t lane) const noexcept;

  /// The latest wait of one lane for another, as far as it is remembered.
  struct Wait {
    std::uint64_t lane = 0;
    std::uint64_t earlier = 0;
    Tick tick = 0;
  };
  Wait& wait_of(std::uint64_t lane, std::uint64_t earlier) noexcept {
    return waits_[mix(lane, earlier * 31) % std::size(waits_)];
  }

  [[nodiscard]] bool has_waited(std::uint64_t lane, const Position& end) noexcept {
    const Wait& known = wait_of(lane, end.stream);
    return known.lane == lane && known.earlier == end.stream && known.tick >= end.tick;
  }

  static constexpr std::uint64_t host = 0;  ///< In place of a lane.

  std::mutex mutex_;
  AccessLog log_;
  List<Turn*> turns_;  ///< Those that have begun and not ended.
  List<ValueWait> value_waits_;
  std::atomic<bool> has_value_waits_{false};
  Wait waits_[256];
};

/// The ordered streams of the process.
class OrderedStreams final : public Cache {
 public:
  static constexpr char part[] = "OrderedStreams";

  OrderedStreams() noexcept;

  /// Call it before the lane is shared.
  static void add(OwnedLane& lane);

  Ordering ordering;
};

/// The place of some work in the order of the calls. While it lasts, conflicting work on other
/// threads waits on the host.
class Turn {
 public:
  enum class Length : bool { call, scope };

  explicit Turn(Length length = Length::call) noexcept : length_(length) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  /// Has the stream wait for earlier work that conflicts with what `list` gives. It may be called
  /// again.
  Result<void> take(Operation& operation, TouchList list);

  /// Call it once the work is enqueued, even if that failed. Says whether it left a fence.
  bool end(Operation& operation, Lane* lane) {
    return ordering_ != nullptr && publish(lane, &operation, true);
  }

  /// Runs `send(is_fenced)` in a turn on the quick path. False if either fails, or would have to
  /// wait on the host.
  static bool run_quickly(OwnedLane& lane, TouchList list, FunctionRef<bool(bool)> send);

 private:
  struct Touch {
    Region region;
    AccessLog::Entry* entry;
  };
  enum class Obstacle : unsigned char { none, own_turn, other_turn, lasting_turn, value_wait };

  /// Lists the work to wait for, for the touches that `list` gave, unless there is an obstacle.
  Obstacle try_begin(Ordering& ordering, List<Touch>& added, Position& value_wait);
  static List<Touch> list_touches(TouchList list);
  [[nodiscard]] bool conflicts(const List<Touch>& others) const noexcept;
  Result<void> overcome(Obstacle obstacle, const Position& value_wait, const Deadline& patience,
                        const Call& call);
  /// `operation` is null on the quick path.
  CUresult wait(Operation* operation);
  /// Records the end of the work so far, and notes that in the log.
  bool publish(Lane* lane, Operation* operation, bool is_last);
  /// Needs the mutex.
  void unlist() noexcept;

  const Length length_;
  Ordering* ordering_ = nullptr;  ///< Null until it has begun.
  Sink sink_;
  Context* context_ = nullptr;
  std::uint64_t lane_ = 0;  ///< A lane's serial, or in a capture the stream's handle.
  const void* thread_ = nullptr;
  List<Touch> touches_;
  Positions awaited_;
  std::atomic<bool> has_waited_{
      false};                        ///< Work on its stream is now behind what it conflicts with.
  Turn* outer_ = nullptr;            ///< The `own_turn` that is in the way.
  std::uint64_t serial_ = 0;         ///< Of its last `take`.
  std::uint64_t published_for_ = 0;  ///< The serial of the last `take` that it was published for.
  Positions unawaited_;              ///< What `try_begin` leaves to `wait`.
};

/// Call it after a value wait, or a graph with one, on the stream of `operation`.
Result<void> note_value_wait(Operation& operation);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// Finds the fastest way to run a body, by timing each way now and then. Calls no CUDA.

#include <culvert/core/detail/config.hpp>

#include <cstddef>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

enum class Way : unsigned char {
  graph,
  ordered_graph,  ///< Without branches.
  plain,          ///< Raw work is not captured either.
};

/// What a round was like.
struct RoundTraits {
  std::size_t operations = 0;
  std::size_t transfers = 0;
  std::size_t width = 0;      ///< Of its widest graph.
  bool is_irregular = false;  ///< It had a capture, a child graph or a split.

  [[nodiscard]] bool is_wide() const noexcept { return width > 16; }

  /// A long run of kernels always gains from a graph, so it is never tried plainly.
  [[nodiscard]] bool may_lose() const noexcept {
    return is_irregular || is_wide() || operations < 8 || 4 * transfers > operations;
  }
};

/// A trial is a few timed rounds of each way. The fastest round of each counts, since a first one
/// may build a graph. A slow spell of the machine can cover all the rounds of one way, so a first
/// or changed choice soon gets a second look, whose times are added to those of the trial.
/// Otherwise trials are spaced so that they cost about 1% of the time at most.
class Pacer {
 public:
  [[nodiscard]] Way way() const noexcept {
    if (!is_timed()) return best_;
    if (steps_left_ <= plain_steps) return Way::plain;
    return steps_left_ > last_steps() ? Way::graph : Way::ordered_graph;
  }
  [[nodiscard]] bool is_timed() const noexcept { return steps_left_ != 0; }
  /// A trial's rounds are all enqueued. Call `measured` for each, and then `conclude`.
  [[nodiscard]] bool awaits_times() const noexcept { return on_trial_ && !is_timed(); }

  /// Call it after each round that went the way that `way` said.
  void ran(const RoundTraits& traits) noexcept {
    if (is_timed()) {
      --steps_left_;
      return;
    }
    if (on_trial_) return;
    if (best_ == Way::graph) {
      may_lose_ = traits.may_lose();
      is_wide_ = traits.is_wide();
    }
    if (rounds_left_ != 0) --rounds_left_;
    if (rounds_left_ != 0) return;
    is_doubted_ = is_doubted_ && may_lose_;  // The times would be stale by the next trial.
    if (!may_lose_) return;
    on_trial_ = true;
    steps_left_ = graph_steps + last_steps();
    if (is_doubted_) return;
    for (double& time : times_) time = 0;
  }

  /// `time` is in any unit, for each operation.
  void measured(Way way, double time) noexcept {
    double& least = time_of(way);
    if (least == 0 || time < least) least = time;
  }

  /// A way that has no time is not chosen. Nor is any, if the graph has none.
  void conclude() noexcept {
    on_trial_ = false;
    const Way before = best_;
    best_ = Way::graph;
    double slowest = time_of(Way::graph);
    const Way others[] = {Way::ordered_graph, Way::plain};
    for (const Way other : others) {
      if (time_of(other) != 0 && time_of(other) < margin * time_of(best_)) best_ = other;
      if (time_of(other) > slowest) slowest = time_of(other);
    }
    is_doubted_ = !is_doubted_ && (best_ != before || pause_ == 0);
    if (best_ != before || pause_ == 0) {
      pause_ = shortest_pause;
    } else if (pause_ < longest_pause) {
      pause_ *= 2;
    }
    if (is_doubted_) {
      rounds_left_ = before_second_look;
      return;
    }
    const double loss = time_of(best_) != 0 ? slowest / time_of(best_) - 1 : 0;
    rounds_left_ =
        pause_ + static_cast<std::size_t>(100 * ordered_steps * (loss < 100 ? loss : 100));
  }

 private:
  static constexpr std::size_t graph_steps = 4;
  static constexpr std::size_t ordered_steps = 4;
  static constexpr std::size_t plain_steps = 3;
  static constexpr std::size_t before_second_look = 16;
  static constexpr std::size_t shortest_pause = 128;
  static constexpr std::size_t longest_pause = 4096;
  static constexpr double margin = 0.98;  ///< Noise should not change the way.

  [[nodiscard]] std::size_t last_steps() const noexcept {
    return (is_wide_ ? ordered_steps : 0) + plain_steps;
  }
  double& time_of(Way way) noexcept { return times_[static_cast<std::size_t>(way)]; }

  Way best_ = Way::graph;
  bool may_lose_ = false;
  bool is_wide_ = false;
  bool on_trial_ = false;
  bool is_doubted_ = false;  ///< The next trial, or this one, is a second look.
  std::size_t rounds_left_ = 4;
  std::size_t steps_left_ = 0;
  std::size_t pause_ = 0;  ///< Until the first trial has ended.
  double times_[3]{};
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

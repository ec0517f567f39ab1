#pragma once

// Times variants of one piece of work against each other. They take turns in many short rounds, so
// that a change of clock speed or of load hits all alike, and each is judged by its median.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

namespace bench {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Nanoseconds per operation.
struct Time {
  double host = 0;   ///< Until the calls returned.
  double total = 0;  ///< Until their work was done.
};

/// Rounds go on until `budget` is spent and there are `least_rounds` of them.
struct Plan {
  Clock::duration budget = 500ms;
  std::size_t least_rounds = 9;
  std::size_t warm_up_rounds = 3;
};

class Race {
 public:
  /// `round` runs one short round. The result holds the medians once `run` has returned.
  const Time& add(std::function<Time()> round) {
    variants_.push_back({std::move(round)});
    return variants_.back().median;
  }

  /// Every variant runs equally often.
  void run(const Plan& plan = {}) {
    for (std::size_t round = 0; round < plan.warm_up_rounds; ++round) {
      for (Variant& variant : variants_) variant.round();
    }
    const std::size_t count = variants_.size();
    const auto deadline = Clock::now() + plan.budget;
    for (std::size_t round = 0; round < plan.least_rounds || Clock::now() < deadline; ++round) {
      // The start rotates and the direction flips, so none is always first or behind the same one.
      const bool backwards = round / count % 2 != 0;
      for (std::size_t turn = 0; turn < count; ++turn) {
        Variant& variant = variants_[(round + (backwards ? count - turn : turn)) % count];
        variant.samples.push_back(variant.round());
      }
    }
    for (Variant& variant : variants_) {
      variant.median = {median(variant.samples, &Time::host),
                        median(variant.samples, &Time::total)};
    }
  }

 private:
  struct Variant {
    std::function<Time()> round;
    std::vector<Time> samples{};
    Time median{};
  };

  static double median(std::vector<Time>& samples, double Time::* field) {
    std::sort(samples.begin(), samples.end(),
              [field](const Time& a, const Time& b) { return a.*field < b.*field; });
    return (samples[(samples.size() - 1) / 2].*field + samples[samples.size() / 2].*field) / 2;
  }

  std::deque<Variant> variants_;
};

inline double nanoseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::nano>{duration}.count();
}

/// Times `count` calls of `call`, and then `finish`, which waits for their work.
template <class Call, class Finish>
Time time_calls(int count, Call&& call, Finish&& finish) {
  const auto start = Clock::now();
  for (int i = 0; i < count; ++i) call();
  const auto returned = Clock::now();
  finish();
  return {nanoseconds(returned - start) / count, nanoseconds(Clock::now() - start) / count};
}

/// Calls that a `burst` makes before it starts the clock, to wake the stream and fill the caches.
inline constexpr int lead_in = 4;

/// A round that shows the host's cost of a call. `count` must be small enough that the launch
/// queue, of about a thousand entries, never fills: then the GPU's pace would be measured instead.
template <class Call, class Finish>
auto burst(int count, Call call, Finish finish) {
  return [=]() mutable {
    for (int i = 0; i < lead_in; ++i) call();
    return time_calls(count, call, finish);
  };
}

}  // namespace bench

#pragma once

// Times the rounds of a trial without waiting for them.

#include <culvert/graph/detail/replay/pacer.hpp>
#include <culvert/stream/event.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// A round's time is the longer of the host's and the stream's. On an idle stream the latter runs
/// from the call to the end of the work, and on a busy one the slower of the two sets the pace.
/// A round that cannot be timed is left out.
class RoundTimer {
 public:
  void begin(Context& context, CUstream stream) {
    current_ = {};
    current_.start = mark(context, stream);
    began_ = std::chrono::steady_clock::now();
  }

  void end(Context& context, CUstream stream, Way way, std::size_t operations) {
    current_.host = std::chrono::steady_clock::now() - began_;
    current_.end = mark(context, stream);
    current_.way = way;
    current_.operations = operations;
    if (current_.start && current_.end && operations != 0) samples_.push_back(std::move(current_));
  }

  /// Ends the trial of `pacer`, if its rounds are done.
  void report(Context& context, Pacer& pacer) {
    const CUresult status = run_in(context, [&] {
      return samples_.empty() ? CUDA_SUCCESS : driver().EventQuery(samples_.back().end->event);
    });
    if (status == CUDA_ERROR_NOT_READY) return;
    for (const Sample& sample : samples_) {
      float milliseconds = 0;
      const auto read = [&] {
        return driver().EventElapsedTime(&milliseconds, sample.start->event, sample.end->event);
      };
      if (run_in(context, read) != CUDA_SUCCESS) continue;
      const Milliseconds stream{milliseconds};
      const Milliseconds longer = stream > sample.host ? stream : sample.host;
      pacer.measured(sample.way, double{longer.count()} / static_cast<double>(sample.operations));
    }
    samples_.clear();
    pacer.conclude();
  }

 private:
  struct Sample {
    Ref<EventBlock> start;
    Ref<EventBlock> end;
    Milliseconds host{};
    Way way = Way::graph;
    std::size_t operations = 0;
  };

  static Ref<EventBlock> mark(Context& context, CUstream stream) {
    CUevent event = nullptr;
    const CUresult status = run_in(context, [&] {
      const CUresult made = driver().EventCreate(&event, CU_EVENT_DEFAULT);
      return made == CUDA_SUCCESS ? driver().EventRecord(event, stream) : made;
    });
    auto block = make_block<EventBlock>(&context, event, false);
    return status == CUDA_SUCCESS ? block : Ref<EventBlock>{};
  }

  Sample current_;
  std::chrono::steady_clock::time_point began_;
  List<Sample> samples_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

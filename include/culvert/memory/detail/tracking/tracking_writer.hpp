#pragma once

// The thread that samples a tracker's counts into a CSV. It polls, so an allocation never has to
// wake it, and it calls no CUDA, so a host callback may wait for it.

#include <culvert/core/detail/start_thread.hpp>
#include <culvert/memory/detail/tracking/fork_guard.hpp>
#include <culvert/memory/detail/tracking/line_file.hpp>
#include <culvert/memory/detail/tracking/tracker_counts.hpp>
#include <culvert/memory/detail/tracking/tracking_format.hpp>

#include <condition_variable>
#include <memory>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class TrackingWriter {
 public:
  /// Writes the header now, so that a path that cannot be written fails here.
  static Result<std::shared_ptr<TrackingWriter>> start(const Path& path,
                                                       std::shared_ptr<TrackerCounts> counts,
                                                       std::chrono::nanoseconds interval,
                                                       const Call& call) {
    CULVERT_DETAIL_ASSIGN(LineFile file, LineFile::create(path, call));
    CULVERT_DETAIL_TRY(file.append(tracking_header(), call));
    auto writer = std::make_shared<TrackingWriter>(std::move(file), std::move(counts), call.where);
    if (!try_start_thread(writer->thread_, [writer, interval] { writer->run(interval); })) {
      return call.fail(cudaErrorOperatingSystem, {"the system has no thread left to write rows"});
    }
    return writer;
  }

  TrackingWriter(LineFile file, std::shared_ptr<TrackerCounts> counts, Location where)
      : file_(std::move(file)),
        counts_(std::move(counts)),
        source_file_(where.file_name()),
        source_line_(where.line()) {}

  /// Waits for the last row, and gives the first write that failed. Call it once.
  Result<void> finish() {
    if (process_id() != parent_) return {};  // The thread and the file are the parent's.
    {
      const std::scoped_lock lock{mutex_};
      ending_ = true;
    }
    wake_.notify_one();
    if (thread_.get_id() == std::this_thread::get_id()) {
      thread_.detach();  // The error handler is ending the tracker, or the process.
    } else {
      thread_.join();
    }
    return outcome_;
  }

 private:
  void run(std::chrono::nanoseconds interval) {
    LineFile::block_signals_on_this_thread();
    constexpr std::chrono::nanoseconds longest = std::chrono::hours{24 * 365};  // No overflow.
    for (bool last = false; !last;) {
      {
        std::unique_lock lock{mutex_};
        last = wake_.wait_for(lock, interval < longest ? interval : longest,
                              [this] { return ending_; });
      }
      if (take_sample() || last) write_row();
    }
  }

  /// Says whether `row_` has anything that the file lacks. After a failed write, that row's peaks
  /// carry over into the next.
  bool take_sample() {
    const std::scoped_lock no_fork{fork_guard_};
    ScopeLabel scope = process_part<Scopes>().innermost();
    bool news = failed_ || scope != row_.scope;
    row_.scope = std::move(scope);
    for (std::size_t kind = 0; kind < tracked_kinds; ++kind) {
      const MemoryCounters before = row_.kinds[kind];
      MemoryCounters& now = row_.kinds[kind] = counts_->accounts[kind].sample();
      if (failed_ && before.peak > now.peak) now.peak = before.peak;
      news = news || now.total_alloc != before.total_alloc || now.total_freed != before.total_freed;
    }
    const auto elapsed = std::chrono::steady_clock::now() - start_;
    row_.timestamp_us = std::chrono::duration_cast<std::chrono::microseconds>(elapsed).count();
    return news;
  }

  void write_row() {
    const Result<void> written = file_.append(
        tracking_line(row_), {"memory tracking", {source_file_.c_str(), source_line_}});
    failed_ = !written;
    if (failed_ && outcome_) {
      outcome_ = written;
      report_error(written.error());
    }
  }

  LineFile file_;
  std::shared_ptr<TrackerCounts> counts_;
  std::string source_file_;
  unsigned source_line_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  TrackingRow row_;
  bool failed_ = false;
  Result<void> outcome_;

  const long parent_ = process_id();
  std::mutex& fork_guard_ = fork_guard();
  std::mutex mutex_;  ///< Guards `ending_`.
  std::condition_variable wake_;
  bool ending_ = false;
  std::thread thread_;  ///< Holds a reference to this object.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

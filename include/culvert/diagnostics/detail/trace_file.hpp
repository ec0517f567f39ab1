#pragma once

// The lines of the trace on their way to its file, and the events of the host's threads.

#include <culvert/diagnostics/detail/site.hpp>
#include <culvert/diagnostics/detail/trace_text.hpp>
#include <culvert/memory/detail/tracking/line_file.hpp>

#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
namespace monitoring {

inline std::int64_t host_time() noexcept {
  return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

/// Any thread may add lines, under any lock. One thread at a time makes the other calls.
class TraceFile {
 public:
  Result<void> open(const Path& path, const Call& call) {
    CULVERT_DETAIL_ASSIGN(file_, LineFile::create(path, call));
    const std::scoped_lock lock{mutex_};
    lines_ = "[\n" + json_title({1}, "process", "host");
    outcome_ = {};
    lost_ = 0;
    start_ = host_time();
    ++generation_;
    is_open_ = true;
    return {};
  }

  [[nodiscard]] bool is_open() const noexcept { return is_open_; }
  /// Tells files apart, so that each gets the names of its rows.
  [[nodiscard]] unsigned generation() const noexcept { return generation_; }
  /// The trace's time for one of `host_time`.
  [[nodiscard]] std::int64_t since_start(std::int64_t time) const noexcept { return time - start_; }

  CULVERT_DETAIL_OUT_OF_LINE void add(const std::string& lines) {
    const std::scoped_lock lock{mutex_};
    if (!is_open_) return;
    if (lines_.size() < most_bytes) {
      lines_ += lines;
    } else {
      ++lost_;
    }
  }

  /// An event on the calling thread's row.
  CULVERT_DETAIL_OUT_OF_LINE void add_here(const char* phase, std::int64_t time, Pieces fields) {
    static thread_local std::uint64_t number = 0;
    static thread_local unsigned named_in = 0;
    if (number == 0) number = ++threads_;
    const Row row{1, number};
    if (std::exchange(named_in, generation()) != generation())
      add(json_title(row, "thread", is_main_thread() ? "main thread" : text({"thread ", number})));
    add(json_event(phase, row, since_start(time), fields));
  }

  /// `change` wraps around to subtract.
  void count_memory(const char* kind, std::atomic<std::uint64_t>& total, std::uint64_t change) {
    const std::scoped_lock lock{counting_};
    const std::uint64_t now = total += change;
    if (!is_open()) return;
    add(json_event("C", {1}, since_start(host_time()),
                   {",\"name\":\"", kind, " memory\",\"args\":{\"bytes\":", now, "}"}));
  }

  /// Writes what has been added. A failure is reported, and ends the trace.
  void write(bool is_last) {
    const Call call{"writing the trace", Location::current()};
    std::unique_lock lock{mutex_};
    if (!is_open_) return;
    const std::string lines = std::exchange(lines_, {});
    const std::size_t lost = std::exchange(lost_, 0);
    is_open_ = !is_last;
    lock.unlock();
    Result<void> written = file_.append(lines, call);
    if (written && is_last) {
      std::string last = json_title({1}, "process", "host");
      written = file_.append(last.replace(last.size() - 2, 2, "\n]\n"), call);
    }
    if (!written) is_open_ = false;
    if (!is_open_) file_ = {};
    if (written && lost != 0) {
      written = call.fail(cudaErrorOperatingSystem,
                          {lost, " events were left out, because the file could not keep up"});
    }
    if (written) return;
    if (outcome_) outcome_ = written;
    report_error(written.error());
  }

  /// For the child of a fork, which has no thread to write.
  void abandon() noexcept { is_open_ = false; }

  /// The first failure since `open`. Gives it once.
  Result<void> take_outcome() { return std::exchange(outcome_, {}); }

 private:
  static constexpr std::size_t most_bytes = std::size_t{32} << 20;

  std::mutex counting_;  ///< Keeps a counter's values in the order of their times.
  std::mutex mutex_;
  std::string lines_;
  std::size_t lost_ = 0;
  std::atomic<bool> is_open_{false};
  std::atomic<unsigned> generation_{0};
  std::atomic<std::int64_t> start_{0};
  std::atomic<std::uint64_t> threads_{0};
  LineFile file_;
  Result<void> outcome_;
};

}  // namespace monitoring
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

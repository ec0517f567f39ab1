#pragma once

#include <culvert/memory/detail/counted_resource.hpp>
#include <culvert/memory/detail/tracking_writer.hpp>

#include <memory>
#include <mutex>

namespace culvert {

/// For `MemoryTracker::start`.
struct TrackingOptions {
  DeviceChoice device{};  ///< Whose default resources and workspaces are counted.
  /// The least time between two rows of the CSV. Must be positive.
  std::chrono::nanoseconds interval = std::chrono::milliseconds{10};
  bool host_only = false;  ///< Counts host memory alone, which needs no GPU.
};

namespace detail {

/// Not a `Block`: those are put off in a host callback and forgotten at exit, and with them would
/// go the last row.
struct Tracking {
  ~Tracking() { static_cast<void>(end()); }

  Result<void> end() {
    trackers().remove(ledger);
    std::unique_lock lock{mutex};
    if (const auto running = std::move(writer)) {
      lock.unlock();  // The last row may reach the error handler, which may come back here.
      Result<void> finished = running->finish();
      lock.lock();
      outcome = std::move(finished);
    }
    return outcome;
  }

  std::shared_ptr<Ledger> ledger = std::make_shared<Ledger>();
  std::mutex mutex;
  std::shared_ptr<TrackingWriter> writer;
  Result<void> outcome;
};

}  // namespace detail

/// Counts the memory that buffers take from the default resources and from workspaces, on all
/// threads, and can log it to a CSV file. See docs/memory-tracking.md.
///
/// It replaces the default resources, and restores them when its last owner goes. That writes the
/// last row, and is safe anywhere: in a capture, in a host callback, during static destruction.
/// Trackers may overlap and end in any order, and buffers may outlive them.
class MemoryTracker {
 public:
  /// Empty, like a moved-from tracker: every call on it gives an error.
  MemoryTracker() = default;
  /// Leaves `other` empty.
  MemoryTracker(MemoryTracker&& other) noexcept = default;
  /// Leaves `other` empty.
  MemoryTracker& operator=(MemoryTracker&& other) noexcept = default;
  ~MemoryTracker() = default;

  /// Only counts: no file and no thread.
  static Result<MemoryTracker> start(TrackingOptions options = {},
                                     Location where = Location::current()) {
    return begin(nullptr, options, {"MemoryTracker::start", where});
  }

  /// Also writes `csv_path`, replacing what was there. A path that cannot be written fails here.
  /// A write that fails later goes to the error handler, once, and the program goes on.
  static Result<MemoryTracker> start(const Path& csv_path, TrackingOptions options = {},
                                     Location where = Location::current()) {
    return begin(&csv_path, options, {"MemoryTracker::start", where});
  }

  /// A second owner of the same tracker.
  [[nodiscard]] MemoryTracker share() const noexcept { return MemoryTracker{tracking_}; }

  /// The figures now, with the peak since the start. Calls no CUDA, and also works after `stop`.
  Result<MemoryCounters> counters(TrackedKind kind, Location where = Location::current()) const {
    const detail::Call call{"MemoryTracker::counters", where};
    if (!tracking_) return call.moved_from("tracker");
    if (static_cast<std::size_t>(kind) >= detail::tracked_kinds) {
      return call.invalid({static_cast<int>(kind), " is not a TrackedKind"});
    }
    return (*tracking_->ledger)[kind].read();
  }

  /// Ends tracking for all owners, and closes the file. Gives the first write that failed.
  Result<void> stop(Location where = Location::current()) const {
    if (!tracking_) return detail::Call{"MemoryTracker::stop", where}.moved_from("tracker");
    return tracking_->end();
  }

 private:
  friend std::string culvert_describe(const MemoryTracker& tracker) {
    if (!tracker.tracking_) return "MemoryTracker(empty)";
    const int device = tracker.tracking_->ledger->device;
    return device == detail::Ledger::no_device
               ? "MemoryTracker(host only)"
               : detail::text({"MemoryTracker(device ", device, ")"});
  }

  explicit MemoryTracker(std::shared_ptr<detail::Tracking> tracking) noexcept
      : tracking_(std::move(tracking)) {}

  static Result<MemoryTracker> begin(const Path* csv_path, const TrackingOptions& options,
                                     const detail::Call& call) {
    if (options.interval.count() <= 0) {
      return call.invalid({"the interval of ", options.interval.count(), " ns is not positive"});
    }
    detail::pin_this_library();
    auto tracking = std::make_shared<detail::Tracking>();
    if (!options.host_only) {
      CULVERT_ASSIGN(const detail::Context* context, detail::chosen_context(options.device, call));
      tracking->ledger->device = context->device;
    }
    CULVERT_TRY(detail::trackers().add(tracking->ledger, call));
    if (csv_path != nullptr) {
      CULVERT_ASSIGN(tracking->writer, detail::TrackingWriter::start(*csv_path, tracking->ledger,
                                                                     options.interval, call));
    }
    return MemoryTracker{std::move(tracking)};
  }

  std::shared_ptr<detail::Tracking> tracking_;
};

/// @cond
inline std::string culvert_describe(const TrackingOptions& options) {
  return detail::text({"TrackingOptions(every ",
                       std::chrono::duration<double, std::milli>{options.interval}.count(), " ms, ",
                       options.host_only ? "host only" : "on " + to_string(options.device), ")"});
}
/// @endcond

}  // namespace culvert

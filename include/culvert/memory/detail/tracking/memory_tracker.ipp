#pragma once

#include <culvert/memory/detail/tracking/counted_resource.hpp>
#include <culvert/memory/detail/tracking/tracking_writer.hpp>
#include <culvert/memory/memory_tracker.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

/// Not a `Block`: a block's release is put off in a host callback and skipped at exit, which would
/// lose the CSV's last row.
struct Tracking {
  ~Tracking() { static_cast<void>(end()); }

  Result<void> end() {
    trackers().remove(counts);
    std::unique_lock lock{mutex};
    if (const auto running = std::move(writer)) {
      lock.unlock();  // The last row may reach the error handler, which may come back here.
      Result<void> finished = running->finish();
      lock.lock();
      outcome = std::move(finished);
    }
    return outcome;
  }

  std::shared_ptr<TrackerCounts> counts = std::make_shared<TrackerCounts>();
  std::mutex mutex;
  std::shared_ptr<TrackingWriter> writer;
  Result<void> outcome;
};

}  // namespace detail

CULVERT_DETAIL_BODY Result<MemoryTracker> MemoryTracker::start(TrackingOptions options,
                                                               Location where) {
  return begin(nullptr, options, {"MemoryTracker::start", where});
}

CULVERT_DETAIL_BODY Result<MemoryTracker> MemoryTracker::start(const Path& csv_path,
                                                               TrackingOptions options,
                                                               Location where) {
  return begin(&csv_path, options, {"MemoryTracker::start", where});
}

CULVERT_DETAIL_BODY Result<MemoryCounters> MemoryTracker::counters(TrackedKind kind,
                                                                   Location where) const {
  const detail::Call call{"MemoryTracker::counters", where};
  if (!tracking_) return call.moved_from("tracker");
  if (static_cast<std::size_t>(kind) >= detail::tracked_kinds) {
    return call.invalid({static_cast<int>(kind), " is not a TrackedKind"});
  }
  return (*tracking_->counts)[kind].read();
}

CULVERT_DETAIL_BODY Result<void> MemoryTracker::stop(Location where) const {
  if (!tracking_) return detail::Call{"MemoryTracker::stop", where}.moved_from("tracker");
  return tracking_->end();
}

CULVERT_DETAIL_BODY std::string culvert_describe(const MemoryTracker& tracker) {
  if (!tracker.tracking_) return "MemoryTracker(empty)";
  const int device = tracker.tracking_->counts->device;
  return device == detail::TrackerCounts::no_device
             ? "MemoryTracker(host only)"
             : detail::text({"MemoryTracker(device ", device, ")"});
}

CULVERT_DETAIL_BODY Result<MemoryTracker> MemoryTracker::begin(const Path* csv_path,
                                                               const TrackingOptions& options,
                                                               const detail::Call& call) {
  if (options.interval.count() <= 0) {
    return call.invalid({"the interval of ", options.interval.count(), " ns is not positive"});
  }
  detail::pin_this_library();
  auto tracking = std::make_shared<detail::Tracking>();
  if (!options.host_only) {
    CULVERT_DETAIL_ASSIGN(const detail::Context* context,
                          detail::any_context(options.device, call));
    tracking->counts->device = context->device;
  }
  CULVERT_DETAIL_TRY(detail::trackers().add(tracking->counts, call));
  if (csv_path != nullptr) {
    CULVERT_DETAIL_ASSIGN(
        tracking->writer,
        detail::TrackingWriter::start(*csv_path, tracking->counts, options.interval, call));
  }
  return MemoryTracker{std::move(tracking)};
}

CULVERT_DETAIL_BODY std::string culvert_describe(const TrackingOptions& options) {
  return detail::text({"TrackingOptions(every ",
                       std::chrono::duration<double, std::milli>{options.interval}.count(), " ms, ",
                       options.host_only ? "host only" : "on " + to_string(options.device), ")"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

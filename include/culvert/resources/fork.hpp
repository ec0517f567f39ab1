#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/stream/stream_ref.hpp>

namespace culvert {

/// Worker streams that have waited for a main stream, which waits for them in turn at `join` or at
/// the end of the scope. Made by `Resources::fork`. Neither step blocks the host, and in a capture
/// they become branches of the graph. A borrowed main stream must outlast it.
class Fork {
 public:
  /// Leaves `other` joined.
  Fork(Fork&& other) noexcept = default;
  Fork& operator=(Fork&&) = delete;
  /// Joins, if that is still to do.
  ~Fork() {
    if (detail::process().exiting) return;
    const Result<void> joined = join(where_);
    if (!joined && !joined.error().is_sticky()) report_error(joined.error());
  }

  /// @name The workers, as in std::vector. There are none after `join`.
  /// @{
  [[nodiscard]] std::size_t size() const noexcept { return workers_.size(); }
  [[nodiscard]] const StreamRef* begin() const noexcept { return workers_.data(); }
  [[nodiscard]] const StreamRef* end() const noexcept { return begin() + size(); }
  /// @}

  /// The worker for task number `task`: they take turns. After `join` it is an empty stream.
  StreamRef operator[](std::size_t task) const noexcept {
    if (workers_.empty()) return detail::Internals::make<StreamRef>(detail::Sink{});
    return workers_[task % workers_.size()];
  }

  /// Makes the main stream wait for the workers' work so far. Does nothing the second time.
  Result<void> join(Location where = Location::current()) {
    Result<void> outcome;
    const auto workers = std::move(workers_);
    for (const StreamRef& worker : workers) {
      const Result<void> waited = main_.wait(worker, where);
      if (outcome) outcome = waited;
    }
    return outcome;
  }

 private:
  friend class Resources;
  friend std::string culvert_describe(const Fork& scope) {
    return detail::text({"Fork(", scope.size(), " workers of ", to_string(scope.main_), ")"});
  }

  Fork(StreamRef main_stream, Location where) noexcept
      : main_(std::move(main_stream)), where_(where) {}

  Result<void> add(const StreamRef& worker) {
    CULVERT_TRY(worker.wait(main_, where_));
    workers_.push_back(worker);
    return {};
  }

  StreamRef main_;
  detail::List<StreamRef> workers_;
  Location where_;
};

}  // namespace culvert

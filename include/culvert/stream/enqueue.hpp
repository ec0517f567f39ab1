#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/stream/stream_ref.hpp>

#include <initializer_list>
#include <span>

namespace culvert {

/// A scope for work that Culvert cannot see, such as library calls and raw launches on `native()`.
///
/// What it admits stays alive until that work is done or, in a capture, as long as the graph.
/// Outside captures its stream also waits for `Enqueue`s that have ended on other streams, if they
/// wrote what it admits or read what it writes. A `Capture` cannot end while one begun in it is
/// open. It is a `Target` too. One thread uses it at a time, and a borrowed stream must outlast it.
class Enqueue {
 public:
  /// Opens the scope and admits `uses`.
  static Result<Enqueue> begin(const Target& target, std::span<const Use> uses = {}) {
    Enqueue scope{target};
    CULVERT_TRY(detail::enqueue_on(
        target, "Enqueue::begin", [&](detail::Operation& operation) -> Result<void> {
          if (operation.capture && !operation.capture->pin()) {
            return operation.call.fail(cudaErrorIllegalState, {"the stream's capture is ending"});
          }
          scope.open_ = true;
          scope.capture_ = operation.capture;
          if (!operation.capture) {
            scope.lane_ = detail::LaneUser{detail::Ref<detail::Lane>{operation.lane}};
            ++operation.lane->open_enqueues;
          }
          return scope.admit_in(operation, uses);
        }));
    return scope;
  }
  /// The same, from a braced list: `Enqueue::begin(stream, {reads(x), writes(y)})`.
  static Result<Enqueue> begin(const Target& target, std::initializer_list<Use> uses) {
    return begin(target, std::span{uses.begin(), uses.size()});
  }

  /// Leaves `other` ended.
  Enqueue(Enqueue&& other) noexcept
      : stream_(std::move(other.stream_)),
        lane_(std::move(other.lane_)),
        capture_(std::move(other.capture_)),
        admitted_(std::move(other.admitted_)),
        where_(other.where_),
        open_(std::exchange(other.open_, false)) {}
  Enqueue& operator=(Enqueue&&) = delete;
  /// Ends the scope. Waits only if CUDA fails to record an event on a borrowed stream.
  ~Enqueue() {
    if (detail::process().exiting) return;
    const Result<void> ended = end(where_);
    if (!ended && !ended.error().is_sticky() && ended.error() != cudaErrorNotPermitted) {
      report_error(ended.error());
    }
  }

  /// Admits one more buffer or owner, for the work that follows.
  Result<void> admit(const Use& use, Location where = Location::current()) {
    return detail::enqueue_on({*this, where}, "Enqueue::admit", [&](detail::Operation& operation) {
      return admit_in(operation, {&use, 1});
    });
  }

  /// Takes any object, such as a `std::shared_ptr` or an `Event`, and destroys it once the work
  /// is done: inside some later Culvert call, on any thread.
  template <class T>
  Result<void> keep(T object, Location where = Location::current()) {
    const auto holder = detail::make_block<detail::Holder<T>>(std::move(object));
    return admit({.owner = holder.get()}, where);
  }

  /// The stream, for the raw calls. Null once the scope has ended.
  [[nodiscard]] cudaStream_t native() const noexcept { return open_ ? stream_.native() : nullptr; }

  /// Ends the scope early, to see the result. Does nothing the second time.
  Result<void> end(Location where = Location::current()) {
    if (!std::exchange(open_, false)) return {};
    if (const auto capture = std::move(capture_)) {
      capture->unpin();
      detail::sweep(detail::Sweep::full);  // A Capture may have been destroyed under it.
      return {};
    }
    Result<void> outcome;
    if (!admitted_.empty()) {
      outcome = detail::enqueue_on({stream_, where}, "Enqueue::end",
                                   [&](detail::Operation& operation) { return mark(operation); });
    }
    if (!outcome && !outcome.error().is_sticky() && !lane_.get()->is_owned())
      outlast_unfenced_work();
    --lane_.get()->open_enqueues;
    admitted_.clear();
    lane_ = {};
    return outcome;
  }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const Enqueue& scope) {
    return scope.open_ ? detail::text({"Enqueue(on ", to_string(scope.stream_), ")"})
                       : "Enqueue(ended)";
  }

  struct Admitted {
    detail::Ref<detail::Tracked> owner;
    Access access;
  };

  explicit Enqueue(const Target& target) noexcept
      : stream_(detail::Internals::make<StreamRef>(detail::Internals::sink(target))),
        where_(target.location()) {}

  [[nodiscard]] detail::Sink sink() const noexcept {
    return open_ ? detail::Internals::sink(stream_) : detail::Sink{};
  }

  Result<void> admit_in(detail::Operation& operation, std::span<const Use> uses) {
    CULVERT_TRY(operation.admit(uses));
    if (operation.capture) return {};
    for (const Use& use : uses) {
      if (use.owner == nullptr) continue;
      admitted_.push_back({detail::Ref<detail::Tracked>{use.owner}, use.access});
      if (use.access == Access::keep) continue;
      auto& history = use.owner->history();
      const std::scoped_lock lock{history.mutex};
      const auto wait_for = [&](const detail::Mark& earlier) {
        const bool elsewhere = earlier.lane.get() != operation.lane;
        return operation.call(elsewhere ? earlier.fence->hold_back(operation.stream)
                                        : CUDA_SUCCESS);
      };
      for (const detail::Mark& write : history.writes) CULVERT_TRY(wait_for(write));
      if (use.access == Access::read) continue;
      for (const detail::Mark& read : history.reads) CULVERT_TRY(wait_for(read));
    }
    return {};
  }

  /// Leaves the fence that later `Enqueue`s and, on a borrowed stream, releases wait for.
  Result<void> mark(detail::Operation& operation) {
    if (operation.capture) {
      return operation.call.fail(cudaErrorIllegalState,
                                 {"a capture began inside an Enqueue: begin the capture first"});
    }
    for (const Admitted& entry : admitted_) CULVERT_TRY(operation.admit(entry.owner.get()));
    detail::Mark end{detail::Ref<detail::Lane>{operation.lane}, {}};
    CULVERT_TRY(
        operation.call(detail::Fence::record(*operation.context, operation.stream, end.fence)));
    for (const Admitted& entry : admitted_) {
      if (entry.access == Access::keep) continue;
      auto& history = entry.owner->history();
      const std::scoped_lock lock{history.mutex};
      // Marks of other streams stay until they are done: theirs may have been open at the same
      // time.
      auto& marks = entry.access == Access::read ? history.reads : history.writes;
      marks.erase_if([&](const detail::Mark& earlier) {
        return earlier.lane.get() == operation.lane || earlier.fence->is_done();
      });
      marks.push_back(end);
    }
    return {};
  }

  /// Nothing will tell when the work on this borrowed stream ends. Waits for it or, where that is
  /// not allowed, never releases what it uses.
  void outlast_unfenced_work() {
    if (stream_.synchronize(where_)) return;
    for (Admitted& entry : admitted_) static_cast<void>(entry.owner.detach());
  }

  StreamRef stream_;
  detail::LaneUser lane_;  ///< Outside a capture.
  detail::Ref<detail::CaptureState> capture_;
  detail::List<Admitted> admitted_;
  Location where_;
  bool open_ = false;
};

}  // namespace culvert

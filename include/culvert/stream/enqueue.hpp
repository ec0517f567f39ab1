#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/lifetime/release_mode.hpp>
#include <culvert/stream/detail/context_hold.hpp>
#include <culvert/stream/stream_ref.hpp>
#include <culvert/work/following_handle.hpp>

#include <initializer_list>
#include <span>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

/// What an `Enqueue` knows of the order between streams.
struct ScopeOrder final : Attachment {
  Positions awaited;  ///< The ends of other `Enqueue`s.
  Turn turn{Turn::Length::scope};
};

/// Says whether a deleter may block. If so, first sweeps if too many blocking releases are parked.
Result<bool> prepare_deleter(ReleaseMode mode, bool in_capture, const Call& call);

}  // namespace detail

/// A scope for work that Culvert cannot see, such as library calls and raw launches on `native()`.
///
/// What it admits stays alive until that work is done or, in a capture, as long as the graph.
/// Outside captures its stream also waits for `Enqueue`s that have ended on other streams, if they
/// wrote what it admits or read what it writes. On an ordered stream it is one piece of work. A
/// `Capture` cannot end while one begun in it is open. The stream's context is current until it
/// ends. It is a `Target` too. One thread uses it at a time, and a borrowed stream must outlast it.
///
/// On the per-thread stream, using it from another thread is an error. If CUDA fails to record the
/// event that ends it on a borrowed stream, it waits for that stream. In a host callback or a
/// capture it cannot wait, and then never releases what it admitted.
class Enqueue {
 public:
  /// Opens the scope and admits `uses`.
  static Result<Enqueue> begin(const CallTarget& target, std::span<const Use> uses = {});
  /// The same, from a braced list: `Enqueue::begin(stream, {reads(x), writes(y)})`.
  static Result<Enqueue> begin(const CallTarget& target, std::initializer_list<Use> uses);

  /// Leaves `other` ended.
  Enqueue(Enqueue&& other) noexcept
      : stream_(std::move(other.stream_)),
        lane_(std::move(other.lane_)),
        capture_(std::move(other.capture_)),
        admitted_(std::move(other.admitted_)),
        handles_(std::move(other.handles_)),
        order_(std::move(other.order_)),
        context_(other.context_),
        current_(std::move(other.current_)),
        where_(other.where_),
        open_(std::exchange(other.open_, false)) {}
  Enqueue& operator=(Enqueue&&) = delete;
  /// Ends the scope. Waits only if CUDA fails to record an event on a borrowed stream.
  ~Enqueue();

  /// Admits one more buffer or owner, for the work that follows.
  Result<void> admit(const Use& use, Location where = Location::current());

  /// Takes any object, such as a `std::shared_ptr` or an `Event`, and destroys it once the work
  /// is done: inside some later Culvert call, on any thread.
  template <class T>
  Result<void> keep(T object, Location where = Location::current()) {
    const auto holder = detail::make_block<detail::Holder<T>>(std::move(object));
    return admit({.owner = holder.get()}, where);
  }

  /// The same, with the stream's context current. With `ReleaseMode::blocking`, for a destructor
  /// that calls the likes of `cudaFree`, it is destroyed only where a caller blocks anyway.
  template <class T>
  Result<void> keep(T object, ReleaseMode mode, Location where = Location::current()) {
    const Result<bool> blocks =
        detail::prepare_deleter(mode, static_cast<bool>(capture_), {"Enqueue::keep", where});
    if (!blocks) return detail::refuse({*this, where}, blocks.error());
    const auto holder = detail::make_block<detail::Holder<T>>(std::move(object), context_, *blocks);
    return admit({.owner = holder.get()}, where);
  }

  /// The stream, for the raw calls. Null once the scope has ended.
  [[nodiscard]] cudaStream_t native() const noexcept {
    if (open_ && sink().lane != nullptr) sink().lane->give_out();
    return sink().stream;
  }

  /// Ends the scope early, to see the result. Does nothing the second time.
  Result<void> end(Location where = Location::current());

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const Enqueue& scope);

  explicit Enqueue(const CallTarget& target) noexcept
      : stream_(detail::Internals::make<StreamRef>(detail::Internals::sink(target))),
        where_(target.location()) {}

  [[nodiscard]] detail::Sink sink() const noexcept {
    if (!open_) return {};
    detail::Sink sink = detail::Internals::sink(stream_);
    sink.scoped = lane_.get();
    return sink;
  }

  /// Whether it began on another thread's per-thread stream, whose handle means another stream
  /// here.
  [[nodiscard]] bool has_left_its_stream() const noexcept;

  detail::ScopeOrder& order();
  Result<void> admit_in(detail::Operation& operation, std::span<const Use> uses);

  /// Leaves the fence that later `Enqueue`s and, on a borrowed stream, releases wait for.
  Result<void> mark(detail::Operation& operation);

  /// For when no fence could be recorded after the work. On a borrowed stream nothing will tell
  /// when it ends, so this waits for it or, where that is not allowed, never releases what it uses.
  void outlast_unfenced_work();

  StreamRef stream_;
  detail::LaneUser lane_;  ///< Outside a capture.
  detail::Ref<detail::CaptureState> capture_;
  detail::Holdings admitted_;              ///< Outside a capture.
  detail::BoundHandles handles_;           ///< In a capture.
  detail::Ref<detail::ScopeOrder> order_;  ///< Null until it is needed.
  detail::Context* context_ = nullptr;
  detail::ContextHold current_;
  Location where_;
  bool open_ = false;
};

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/stream/detail/enqueue.ipp>
#endif

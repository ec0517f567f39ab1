#pragma once

#include <culvert/stream/stream_ref.hpp>

namespace culvert {

/// For `Stream::create`.
struct StreamOptions {
  DeviceChoice device{};  ///< Where its work runs.
  bool blocking = false;  ///< Takes turns with the legacy stream, as `cudaStreamCreate`'s do.
  int priority = 0;       ///< Within `Device::priority_range()`. Lower numbers run first.
};

class Stream;

namespace detail {
inline Result<Stream> create_stream(Context& context, const StreamOptions& options,
                                    const Call& call);
}

/// Owns a stream. Move-only; it converts to `StreamRef`, and has all of its calls.
/// Destroying it never waits: its work still runs, and its buffers keep the handle alive.
class Stream : public StreamRef {
 public:
  /// Empty, like a moved-from stream: every call on it gives an error.
  Stream() noexcept : StreamRef(detail::LaneUser{}) {}
  /// Leaves `other` empty.
  Stream(Stream&& other) noexcept = default;
  /// Leaves `other` empty.
  Stream& operator=(Stream&& other) noexcept = default;
  ~Stream() = default;

  /// Non-blocking unless asked otherwise. A priority out of range is an error.
  static Result<Stream> create(StreamOptions options = {}, Location where = Location::current()) {
    const detail::Call call{"Stream::create", where};
    CULVERT_ASSIGN(detail::Context* const context, detail::chosen_context(options.device, call));
    return detail::create_stream(*context, options, call);
  }

  /// From `cudaStreamCreateWithFlags`'s flags, on the current device.
  static Result<Stream> with_flags(unsigned flags, int priority = 0,
                                   Location where = Location::current()) {
    if (flags != cudaStreamDefault && flags != cudaStreamNonBlocking) {
      return detail::Call{"Stream::with_flags", where}.invalid(
          {"flags ", flags, " are neither cudaStreamDefault nor cudaStreamNonBlocking"});
    }
    return create({.blocking = flags == cudaStreamDefault, .priority = priority}, where);
  }

  /// Takes `stream` over. After an error it is still the caller's. Refused during its capture.
  static Result<Stream> adopt(cudaStream_t stream, Location where = Location::current()) {
    const detail::Call call{"Stream::adopt", where};
    if (stream == nullptr || detail::is_default_stream(stream)) {
      return call.invalid({"a default stream cannot be owned: borrow it with StreamRef"});
    }
    const StreamRef borrowed{stream};
    CULVERT_ASSIGN(const unsigned flags, borrowed.flags(where));
    CULVERT_ASSIGN(const int priority, borrowed.priority(where));
    CULVERT_ASSIGN(detail::Context* const context, detail::context_of(stream, call));
    auto lane = detail::make_block<detail::Lane>(*context, stream, flags, priority);
    lane->watch();
    return Stream{detail::LaneUser{std::move(lane)}};
  }

  /// A second owner of the same stream.
  [[nodiscard]] Stream share() const noexcept { return Stream{lane_}; }

  /// Gives the handle up, for the caller to destroy. An error while anything else refers to it:
  /// another owner, a `StreamRef`, or a buffer that was used on it.
  Result<cudaStream_t> release(Location where = Location::current()) {
    CULVERT_TRY(detail::check_sole_owner(lane_.get(), "stream", {"Stream::release", where}));
    const detail::LaneUser last = std::move(lane_);
    const std::scoped_lock lock{last.get()->mutex};
    return std::exchange(last.get()->stream, nullptr);
  }

 private:
  friend struct detail::Internals;
  explicit Stream(detail::LaneUser lane) noexcept : StreamRef(std::move(lane)) {}
};

/// @cond
inline Result<Stream> detail::create_stream(Context& context, const StreamOptions& options,
                                            const Call& call) {
  const unsigned flags = options.blocking ? cudaStreamDefault : cudaStreamNonBlocking;
  PriorityRange range;
  if (options.priority != 0) {
    CULVERT_TRY(call(run_in(context, [&] {
      return driver().CtxGetStreamPriorityRange(&range.lowest, &range.highest);
    })));
    if (options.priority > range.lowest || options.priority < range.highest) {
      return call.invalid(
          {"priority ", options.priority, " is outside this device's ", to_string(range)});
    }
  }
  sweep(Sweep::quick);
  CUstream stream = nullptr;
  CULVERT_TRY(call(run_in(context, [&] {
    return with_reclaim(
        [&] { return driver().StreamCreateWithPriority(&stream, flags, options.priority); });
  })));
  return Internals::make<Stream>(
      LaneUser{make_block<Lane>(context, stream, flags, options.priority)});
}

inline std::string culvert_describe(const StreamOptions& options) {
  return detail::text({"StreamOptions(", options.blocking ? "blocking" : "non-blocking",
                       ", priority ", options.priority, ", on ", to_string(options.device), ")"});
}
/// @endcond

}  // namespace culvert

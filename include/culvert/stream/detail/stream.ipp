#pragma once

#include <culvert/stream/stream.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<Stream> Stream::create(StreamOptions options, Location where) {
  const detail::Call call{"Stream::create", where};
  CULVERT_DETAIL_ASSIGN(detail::Context* const context,
                        detail::chosen_context(options.device, call));
  return detail::create_stream(*context, options, call);
}

CULVERT_DETAIL_BODY Result<Stream> Stream::with_flags(unsigned flags, int priority,
                                                      Location where) {
  if (flags != cudaStreamDefault && flags != cudaStreamNonBlocking) {
    return detail::Call{"Stream::with_flags", where}.invalid(
        {"flags ", flags, " are neither cudaStreamDefault nor cudaStreamNonBlocking"});
  }
  return create({.blocking = flags == cudaStreamDefault, .priority = priority}, where);
}

CULVERT_DETAIL_BODY Result<Stream> Stream::adopt(cudaStream_t stream, Location where) {
  const detail::Call call{"Stream::adopt", where};
  if (stream == nullptr || detail::is_default_stream(stream)) {
    return call.invalid({"a default stream cannot be owned: borrow it with StreamRef"});
  }
  const StreamRef borrowed{stream};
  CULVERT_DETAIL_ASSIGN(const unsigned flags, borrowed.flags(where));
  CULVERT_DETAIL_ASSIGN(const int priority, borrowed.priority(where));
  CULVERT_DETAIL_ASSIGN(detail::Context* const context, detail::context_of(stream, call));
  auto lane = detail::OwnedLane::adopt(*context, stream, flags, priority);
  lane->give_out();
  return Stream{detail::LaneUser{std::move(lane)}};
}

CULVERT_DETAIL_BODY Result<cudaStream_t> Stream::release(Location where) {
  detail::OwnedLane* const lane = this->lane();
  if (detail::Cache* const freed = lane != nullptr ? lane->cache.load() : nullptr) {
    freed->evict(detail::Eviction::spares);
  }
  // Buffers found only by address do not count as sharing the stream: its last fence covers them.
  const Result<void> sole = detail::check_sole_owner(lane, "stream", {"Stream::release", where});
  const int references = lane != nullptr ? lane->references() : 0;
  if (!sole && (lane == nullptr || references - lane->keepers > 1)) return sole.error();
  const detail::LaneUser last = std::move(lane_);
  lane->expose();
  static_cast<void>(lane->close());
  return lane->detach();
}

CULVERT_DETAIL_BODY Result<Stream> detail::create_stream(Context& context,
                                                         const StreamOptions& options,
                                                         const Call& call) {
  const unsigned flags = options.blocking ? cudaStreamDefault : cudaStreamNonBlocking;
  PriorityRange range;
  if (options.priority != 0) {
    CULVERT_DETAIL_TRY(call(run_in(context, [&] {
      return driver().CtxGetStreamPriorityRange(&range.lowest, &range.highest);
    })));
    if (options.priority > range.lowest || options.priority < range.highest) {
      return call.invalid(
          {"priority ", options.priority, " is outside this device's ", to_string(range)});
    }
  }
  sweep(Sweep::quick);
  CUstream stream = nullptr;
  CULVERT_DETAIL_TRY(call(run_in(context, [&] {
    return with_reclaim(
        [&] { return driver().StreamCreateWithPriority(&stream, flags, options.priority); });
  })));
  Ref<OwnedLane> lane = OwnedLane::adopt(context, stream, flags, options.priority);
  if (options.ordered) OrderedStreams::add(*lane);
  return Internals::make<Stream>(LaneUser{std::move(lane)});
}

CULVERT_DETAIL_BODY std::string culvert_describe(const StreamOptions& options) {
  return detail::text({"StreamOptions(", options.blocking ? "blocking" : "non-blocking",
                       options.ordered ? ", ordered" : "", ", priority ", options.priority, ", on ",
                       to_string(options.device), ")"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

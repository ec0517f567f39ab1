#pragma once

#include <culvert/lifetime/detail/residence.hpp>
#include <culvert/stream/target.hpp>
#include <culvert/work/quick_path.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

CULVERT_DETAIL_BODY std::string describe_stream(CUstream stream) {
  if (stream == nullptr) return "empty";
  if (!is_default_stream(stream)) return text({static_cast<const void*>(stream)});
  return stream == CU_STREAM_LEGACY ? "legacy" : "per-thread";
}

CULVERT_DETAIL_BODY Result<void> submit_to(const Target& target, const char* name,
                                           OperationBody body) {
  return operate(Internals::sink(target), {name, target.location()}, body);
}

CULVERT_DETAIL_BODY Result<void> submit_raw(const Target& target, const char* name,
                                            const RawWork& work, const Footprint& footprint) {
  const Sink& sink = Internals::sink(target);
  if (work.caller != RawCaller::culvert)
    split_rounds(innermost_round(), sink.stream, Splitting::other_wary);
  if (sink.recording != nullptr) {
    QuickPath quick{sink};
    for (const Use& use : footprint.uses) quick.admit(use.owner);
    if (quick.context() != nullptr)
      return (sink.recording->*indirectly(&Recording::call_quickly))(work, footprint,
                                                                     {name, target.location()});
  }
  return submit_to(target, name, [&](Operation& operation) -> Result<void> {
    CULVERT_DETAIL_TRY(
        check_reach(footprint.uses, Accessor::kernel, *operation.context, operation.call));
    return operation.submit(work, footprint);
  });
}

CULVERT_DETAIL_BODY Result<void> enqueue_on(const Target& target, const char* name,
                                            OperationBody body) {
  return submit_to(target, name,
                   [body](Operation& operation) { return operation.run_on_stream(body); });
}

CULVERT_DETAIL_BODY Result<void> await_host_work(const Target& target, const char* name) {
  const Sink& sink = Internals::sink(target);
  if (sink.recording == nullptr) catch_up(sink.stream);
  if (!may_have_host_work()) return {};
  StreamAccess access{sink, {name, target.location()}};
  CULVERT_DETAIL_TRY(access.open());
  if (access.is_capturing()) return {};
  return await_all(host_work_ahead(Follower::of(*access.context, access.stream)), access.call);
}

CULVERT_DETAIL_BODY Error refuse(const Target& target, const Error& error) {
  const RoundsAside aside;
  Operation operation{Internals::sink(target), {"", target.location()}};
  static_cast<void>(operation.begin());
  operation.finish(error);
  return error;
}

}  // namespace detail

CULVERT_DETAIL_BODY std::string culvert_describe(const Target& target) {
  return detail::text({"Target(", target.sink_.recording != nullptr ? "recorder for " : "",
                       "stream ", detail::describe_stream(target.sink_.stream), ")"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/resources/resources.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<Resources> Resources::create(ResourcesOptions options, Location where) {
  return on_new_stream(std::move(options), {"Resources::create", where});
}

CULVERT_DETAIL_BODY Result<Resources> Resources::with_stream(const StreamRef& stream,
                                                             WorkspaceOptions workspace,
                                                             Location where) {
  return on_stream(stream, std::move(workspace), {"Resources::with_stream", where});
}

CULVERT_DETAIL_BODY Result<Resources> Resources::with_memory_tracking(
    const Path& csv_path, std::chrono::nanoseconds interval, ResourcesOptions options,
    Location where) {
  const TrackingOptions tracking{.device = options.device, .interval = interval};
  CULVERT_DETAIL_ASSIGN(
      Resources resources,
      on_new_stream(std::move(options), {"Resources::with_memory_tracking", where}));
  CULVERT_DETAIL_ASSIGN(resources.tracker_, MemoryTracker::start(csv_path, tracking, where));
  return resources;
}

CULVERT_DETAIL_BODY Result<Device> Resources::device(Location where) const {
  if (!block_) return detail::Call{"Resources::device", where}.moved_from("Resources");
  return Device{block_->context->device};
}

CULVERT_DETAIL_BODY Result<void> Resources::sync_stream(Location where) const {
  const detail::Call call{"Resources::sync_stream", where};
  if (!block_) return call.moved_from("Resources");
  return detail::synchronize(sink(), call);
}

CULVERT_DETAIL_BODY Result<Fork> Resources::fork(Count workers, Location where) const {
  const detail::Call call{"Resources::fork", where};
  if (!block_) return call.moved_from("Resources");
  detail::List<StreamRef> streams;
  CULVERT_DETAIL_TRY(detail::enqueue_on(
      {*this, where}, call.operation, [&](detail::Operation& /*operation*/) -> Result<void> {
        if (workers.value() == 0 || workers.value() > max_workers) {
          return call.invalid(
              {"asked for ", to_string(workers), " workers, but a fork has 1 to ", max_workers});
        }
        CULVERT_DETAIL_ASSIGN(
            streams, detail::with_reclaim([&] { return block_->workers(workers.value(), call); }));
        return {};
      }));
  Fork scope{stream(), where};
  for (const StreamRef& worker : streams) CULVERT_DETAIL_TRY(scope.add(worker));
  return scope;
}

CULVERT_DETAIL_BODY Result<Enqueue> Resources::begin_enqueue(std::span<const Use> uses,
                                                             Location where) const {
  if (!block_) return detail::Call{"Resources::begin_enqueue", where}.moved_from("Resources");
  CULVERT_DETAIL_ASSIGN(Enqueue scope, Enqueue::begin({*this, where}, uses));
  CULVERT_DETAIL_TRY(scope.admit({.owner = block()}, where));
  return scope;
}

CULVERT_DETAIL_BODY Result<Enqueue> Resources::begin_enqueue(std::initializer_list<Use> uses,
                                                             Location where) const {
  return begin_enqueue(std::span{uses.begin(), uses.size()}, where);
}

CULVERT_DETAIL_BODY std::string culvert_describe(const Resources& resources) {
  if (!resources.block_) return "Resources(empty)";
  return detail::text({"Resources(", to_string(resources.stream()), ", ",
                       to_string(resources.workspace_usage()), ")"});
}

CULVERT_DETAIL_BODY Result<Resources> Resources::on_new_stream(ResourcesOptions options,
                                                               const detail::Call& call) {
  CULVERT_DETAIL_ASSIGN(detail::Context* const context,
                        detail::chosen_context(options.device, call));
  CULVERT_DETAIL_ASSIGN(const Stream created, detail::create_stream(*context, {}, call));
  return on_stream(created, std::move(options.workspace), call);
}

CULVERT_DETAIL_BODY Result<Resources> Resources::on_stream(const StreamRef& main_stream,
                                                           WorkspaceOptions options,
                                                           const detail::Call& call) {
  detail::StreamAccess access{detail::Internals::sink(main_stream), call};
  CULVERT_DETAIL_TRY(access.open());
  if (access.context == nullptr) return call.fail(cudaErrorStreamCaptureInvalidated);
  CULVERT_DETAIL_ASSIGN(const WorkspaceOptions resolved,
                        detail::resolve(std::move(options), access.context->device, call));
  return Resources{
      detail::make_block<detail::ResourcesBlock>(*access.context, main_stream, resolved)};
}

CULVERT_DETAIL_BODY std::string culvert_describe(const ResourcesOptions& options) {
  return detail::text(
      {"ResourcesOptions(on ", to_string(options.device), ", ", to_string(options.workspace), ")"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

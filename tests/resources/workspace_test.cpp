#include "support/counting_resource.hpp"
#include "support/tracking_log.hpp"

#include <culvert/memory/buffer.hpp>
#include <culvert/memory/detail/tracking/tracker_counts.hpp>
#include <culvert/resources/detail/limited_resource.hpp>
#include <culvert/resources/resources.hpp>
#include <culvert/stream/launch_host.hpp>

using namespace testing;

namespace {

using Bytes = cu::Buffer<std::byte>;
using HostBytes = cu::HostBuffer<std::byte>;

std::uint64_t allocated(const cu::MemoryTracker& tracker, cu::TrackedKind kind) {
  return must(tracker.counters(kind)).total_alloc;
}

}  // namespace

TEST_CASE("a limited resource gives up to its limit and no more", "[resources]") {
  const auto upstream = counting(cu::MemoryKind::host);
  const auto limited = std::make_shared<cu::detail::LimitedResource>(upstream, 1000);
  auto most = must(HostBytes::uninitialized(600, limited));
  must_fail(HostBytes::uninitialized(401, limited), cudaErrorMemoryAllocation,
            {"400 bytes left", "limit of 1000", "asked for 401"});
  must_fail(limited->allocate(SIZE_MAX, nullptr), cudaErrorMemoryAllocation);
  const auto rest = must(HostBytes::uninitialized(400, limited));
  CHECK(limited->usage().available() == 0);
  most = {};
  CHECK(limited->usage().used == 400);
  CHECK(upstream->live_bytes == 400);
}

TEST_CASE("a failure below a limited resource uses none of its limit", "[resources]") {
  cu::detail::LimitedResource limited{counting(cu::MemoryKind::host), SIZE_MAX};
  must_fail(limited.allocate(SIZE_MAX, nullptr), cudaErrorMemoryAllocation);
  CHECK(limited.usage().used == 0);
}

TEST_CASE("a workspace is counted as itself, and not as the memory under it", "[resources]") {
  const auto tracker = must(cu::MemoryTracker::start({.host_only = true}));
  cu::detail::Workspace workspace{must(cu::default_resource(cu::MemoryKind::host)), 100,
                                  cu::TrackedKind::workspace, cu::detail::TrackerCounts::no_device};
  must(HostBytes::uninitialized(10, workspace.resource()));
  const auto later = must(cu::MemoryTracker::start({.host_only = true}));
  must(HostBytes::uninitialized(5, workspace.resource()));

  CHECK(allocated(tracker, cu::TrackedKind::workspace) == 15);
  CHECK(allocated(later, cu::TrackedKind::workspace) == 5);
  CHECK(allocated(tracker, cu::TrackedKind::host) == 0);
}

TEST_CASE("the workspace has a limit and the large workspace has none", "[resources][gpu]") {
  require_gpu();
  const auto resources = must(cu::Resources::create({.workspace = {.limit = 4096}}));
  const auto scratch = must(Bytes::uninitialized(resources, 4000, resources.workspace()));
  must_fail(Bytes::uninitialized(resources, 97, resources.workspace()), cudaErrorMemoryAllocation,
            {"96 bytes left", "4096"});
  const auto large = must(Bytes::uninitialized(resources, 1 << 20, resources.large_workspace()));
  CHECK(resources.workspace_usage().available() == 96);

  const auto memory = must(must(resources.device()).memory());
  CHECK(must(cu::Resources::create()).workspace_usage().limit == memory.total / 4);
  must_fail(cu::Resources::create({.workspace = {.upstream = counting(cu::MemoryKind::host)}}),
            cudaErrorInvalidValue, {"host memory"});
}

TEST_CASE("tracked Resources count each allocation under one of six kinds", "[resources][gpu]") {
  require_gpu();
  const TrackingLog log;
  const auto original = must(cu::default_resource());
  auto resources = must(cu::Resources::with_memory_tracking(log.path));
  const auto host = must(HostBytes::uninitialized(1));
  const auto pinned = must(cu::PinnedBuffer<std::byte>::uninitialized(20));
  const auto managed = must(cu::ManagedBuffer<std::byte>::uninitialized(300));
  const auto device = must(Bytes::uninitialized(resources, 4000));
  const auto scratch = must(Bytes::uninitialized(resources, 50'000, resources.workspace()));
  must(Bytes::uninitialized(resources, 600'000, resources.large_workspace()));
  CHECK(allocated(resources.memory_tracker(), cu::TrackedKind::device) == 4000);
  resources = {};

  CHECK(must(cu::default_resource()) == original);
  CHECK(contains(log.text(), ",1,1,1,0,20,20,20,0,300,300,300,0,4000,4000,4000,0,50000,"));
  const auto last = log.rows().back();
  CHECK(last["workspace_current"] == 50'000);
  CHECK(last["large_workspace_total_freed"] == 600'000);
}

TEST_CASE("tracked Resources that end in a host callback write the last row", "[resources][gpu]") {
  require_gpu();
  const TrackingLog log;
  const HandlerLog errors;
  const auto original = must(cu::default_resource());
  auto resources = must(cu::Resources::with_memory_tracking(log.path, 1h));
  must(Bytes::uninitialized(resources, 512));
  const cu::StreamRef stream = resources.stream();
  must(cu::launch_host(stream, [&] { resources = {}; }));
  must(stream.synchronize(10s));

  CHECK(log.rows().back()["device_peak"] == 512);
  CHECK(must(cu::default_resource()) == original);
  CHECK(HandlerLog::messages().empty());
}

TEST_CASE("Resources with an unwritable log fail at creation", "[resources][gpu]") {
  require_gpu();
  const TrackingLog log;
  must_fail(cu::Resources::with_memory_tracking(log.path / "log.csv"), cudaErrorFileNotFound,
            {"log.csv"});
}

#include "support/testing.hpp"

#include <culvert/culvert.hpp>
#include <culvert/format.hpp>
#include <culvert/kernel/concurrent.hpp>
#include <culvert/kernel/enqueue.hpp>

#include <iomanip>
#include <sstream>

using namespace testing;

namespace {

template <class T>
std::string shown(const T& value) {
  std::ostringstream out;
  out << value;
  CHECK(out.str() == cu::to_string(value));
#if defined(__cpp_lib_format)
  CHECK(std::format("{}", value) == out.str());
#endif
  return out.str();
}

template <cu::Printable...>
constexpr bool printable = true;

static_assert(
    printable<cu::AccessPolicyWindow, cu::Advice, cu::Attach, cu::BarrierScope, cu::Flag,
              cu::FlagView, cu::BlockChoice, cu::BoundFunction<void(int)>, cu::Buffer2D<int>,
              cu::CachePolicy, cu::CachePreference, cu::Comparison, cu::Condition, cu::Dependencies,
              cu::Fork, cu::Function<>, cu::IpcEventHandle, cu::IpcMemoryHandle,
              cu::KernelAttribute, cu::KernelAttributes, cu::AnyKernel, cu::MemoryCounters,
              cu::MemoryLocation, cu::MemoryTracker, cu::Module, cu::ModuleImage, cu::ModuleOptions,
              cu::ModuleRegistry, cu::NamedScope, cu::OccupancyFlags, cu::OccupancyOptions,
              cu::RawCalls, cu::Replay, cu::ReplayCounters, cu::ReplayOptions, cu::Resources,
              cu::ResourcesOptions, cu::Span2D<int>, cu::SyncPolicy, cu::Timeout, cu::TrackedKind,
              cu::TrackingOptions, cu::ValueBatch, cu::WaitValueOptions, cu::WorkspaceOptions,
              cu::WorkspaceUsage, cu::WriteValueOptions>);

static_assert(
    printable<cu::Capture, cu::CaptureMode, cu::DeviceGuard, cu::DeviceLimits, cu::Enqueue,
              cu::EventRef, cu::Graph, cu::GraphEdge, cu::GraphExec, cu::GraphNode,
              cu::InstantiateOptions, cu::PlainResource, cu::PoolResource, cu::Recorder>);

}  // namespace

TEST_CASE("results and errors print readably", "[print]") {
  const cu::Error error{cudaErrorTimeout, "wait", "slow", {"dir/file.cpp", 3}};
  CHECK(shown(error) == error.message());
  CHECK(shown(error.location()) == "file.cpp:3");
  CHECK(shown(cu::Unexpected{error}) == error.message());
  CHECK(shown(cu::Unexpected{cudaErrorTimeout}) == "cudaErrorTimeout");
  CHECK(shown(cu::Result<int>{error}) == error.message());
  CHECK(shown(cu::Result<void>{}) == "success");
  CHECK(shown(cu::Result<int>{-4}) == "-4");
  CHECK(shown(cu::Result<bool>{false}) == "false");
  CHECK(shown(cu::Result<long double>{0.5L}) == "0.5");
  CHECK(shown(cu::Result<cudaMemcpyKind>{cudaMemcpyDefault}) == "4");
  CHECK(shown(cu::Result<std::string>{"text"}) == "text");
  CHECK(shown(cu::Result<char*>{nullptr}) == "0x0");
  CHECK(shown(cu::Result<cu::Device>{cu::Device{2}}) == "Device(2)");
  CHECK(shown(cu::Result<std::vector<int>>{}) == "a value");
}

TEST_CASE("values and options print readably", "[print]") {
  CHECK(shown(cu::VersionNumber{12, 8}) == "12.8");
  CHECK(shown(cu::MemoryInfo{1, 2}) == "1 of 2 bytes free");
  CHECK(shown(cu::PriorityRange{0, -5}) == "priorities 0 (lowest) to -5 (highest)");
  CHECK(shown(cu::DeviceChoice{}) == "the current device");
  CHECK(shown(cu::Path{"a/b"}) == "a/b");
  CHECK(shown(cu::Count{-1}) == "-1");
  CHECK(shown(cu::Extent{2, 1, 3}) == "2x1x3");
  CHECK(shown(cu::LaunchConfig{{4, 2}, 32}) == "LaunchConfig(grid 4x2, block 32)");
  CHECK(shown(cu::LaunchConfig{4, 1}.with_cluster(2).with_shared_memory(8).cooperative()) ==
        "LaunchConfig(grid 4, block 1, cluster 2, 8 shared bytes, cooperative)");
  CHECK(contains(shown(cu::StreamOptions{.priority = -1}), "non-blocking, priority -1"));
  CHECK(contains(shown(cu::EventOptions{.timing = true}), "(timing"));
  CHECK(contains(shown(cu::PoolOptions{.keep_limit = 7}), "up to 7 bytes"));
  CHECK(contains(shown(cu::PoolUsage{1, 2}), "1 of 2"));
  CHECK(contains(shown(cu::StagingOptions{.threads = 3}), "3 threads"));
  CHECK(shown(cu::MemoryKind::managed) == "managed");
  CHECK(shown(cu::ReleaseMode::when_idle) == "when idle");
  CHECK(shown(cu::InCapture::external) == "external");
  CHECK(shown(cu::Pageable::refuse) == "refuse");
  CHECK(shown(cu::unexpect) == "unexpect");
  CHECK(shown(cu::untracked(1.0)) == "Untracked(an argument of 8 bytes)");
  CHECK(shown(cu::concurrent(1)) == "Concurrent(an argument of 4 bytes)");
  CHECK(shown(cu::pure([](cudaStream_t) {})) == "Pure(a callable)");
}

TEST_CASE("owners and views print readably, empty ones too", "[print]") {
  CHECK(shown(cu::Stream{}) == "Stream(empty)");
  CHECK(shown(cu::StreamRef::per_thread()) == "Stream(per-thread)");
  CHECK(shown(cu::Target{cu::StreamRef::legacy()}) == "Target(stream legacy)");
  CHECK(shown(cu::Event{}) == "Event(empty)");
  CHECK(shown(cu::Buffer<int>{}) == "Buffer(empty)");
  const auto buffer = must(cu::HostBuffer<short>::zeros(3));
  CHECK(contains(shown(buffer), "3 elements of 2 bytes, host memory at 0x"));
  CHECK(contains(shown(buffer.span()), "Span(3 elements"));
  CHECK(contains(shown(cu::reads(buffer)), "read 6 bytes"));
  CHECK(contains(shown(*buffer.resource()), "MemoryResource(host"));
}

TEST_CASE("a width applies to the whole description", "[print]") {
  std::ostringstream out;
  out << std::setw(11) << cu::Device{1};
  CHECK(out.str() == "  Device(1)");
#if defined(__cpp_lib_format)
  CHECK(std::format("{:>11}", cu::Device{1}) == "  Device(1)");
#endif
}

TEST_CASE("printing a stream does not disturb its capture", "[print][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create({.blocking = true, .priority = -1}));
  auto capture = must(cu::Capture::begin(stream));
  CHECK(contains(shown(stream), "priority -1, blocking"));
  CHECK(contains(shown(cu::StreamRef{stream.native()}), "Stream(0x"));
  CHECK(contains(shown(capture), "Capture(of Stream("));
  must(capture.end());
}

#include <culvert/interop/thrust.hpp>
#include <culvert/memory/buffer_3d.hpp>

#include "support/counting_resource.hpp"
#include "support/gate.hpp"
#include "support/testing.hpp"

#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/diagnostics/checks.hpp>
#include <culvert/graph/capture.hpp>
#include <culvert/graph/replay.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>

#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <catch2/generators/catch_generators.hpp>
#include <cub/device/device_reduce.cuh>

#include <numeric>
#include <stdexcept>
#include <vector>

using namespace testing;

namespace {

constexpr int n = 30'000;
constexpr int total = n * (n - 1) / 2;

std::vector<int> ascending() {
  std::vector<int> values(n);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

std::vector<int> descending() {
  const std::vector<int> values = ascending();
  return {values.rbegin(), values.rend()};
}

using Resource = std::shared_ptr<cu::MemoryResource>;

cu::Result<void> sort(const cu::Target& target, cu::Buffer<int>& keys, Resource resource = {}) {
  const auto body = [&](const cu::ThrustPolicy& policy) {
    const auto range = policy.range(keys);
    thrust::sort(policy, range.begin(), range.end());
  };
  return cu::with_thrust(target, body, std::move(resource));
}

cu::Result<int> sum(const cu::Target& target, cu::Span<const int> values, Resource resource = {}) {
  // The lambda stands inside the macro because nvcc compiles that differently.
  CULVERT_ASSIGN(const int answer, cu::with_thrust(
                                       target,
                                       [&](const cu::ThrustPolicy& policy) {
                                         const auto range = policy.range(values);
                                         return thrust::reduce(policy, range.begin(), range.end());
                                       },
                                       std::move(resource)));
  return answer;
}

cu::Result<void> sum_with_cub(const cu::Target& target, const cu::Buffer<int>& values,
                              cu::Buffer<int>& answer, Resource resource = {}) {
  const auto algorithm = [&](void* storage, std::size_t& bytes, cudaStream_t stream) {
    return cub::DeviceReduce::Sum(storage, bytes, values.data(), answer.data(), n, stream);
  };
  return cu::with_cub(target, {cu::reads(values), cu::writes(answer)}, algorithm,
                      std::move(resource));
}

class EmptyResource final : public cu::MemoryResource {
  [[nodiscard]] cu::MemoryKind kind() const noexcept override { return cu::MemoryKind::device; }
  [[nodiscard]] cu::ReleaseMode release_mode() const noexcept override {
    return cu::ReleaseMode::when_idle;
  }
  cu::Result<void*> allocate(std::size_t, cudaStream_t) override {
    return cu::Error{cudaErrorMemoryAllocation, "allocate", "this resource is empty"};
  }
  void deallocate(void*, std::size_t, cudaStream_t) noexcept override {}
};

}  // namespace

TEST_CASE("an empty stream is an error before Thrust or CUB is called", "[thrust]") {
  const cu::Stream empty;
  bool called = false;
  must_fail(cu::with_thrust(empty, [&](const cu::ThrustPolicy&) { called = true; }),
            cudaErrorInvalidResourceHandle, {"stream", "thrust_test.cu"});
  const auto algorithm = [&](void*, std::size_t&, cudaStream_t) {
    called = true;
    return cudaSuccess;
  };
  must_fail(cu::with_cub(empty, {}, algorithm), cudaErrorInvalidResourceHandle, {"stream"});
  CHECK_FALSE(called);
}

TEST_CASE("Thrust sorts and reduces buffers and spans, and returns its memory",
          "[thrust][gpu][plain_memcheck]") {
  require_gpu();
  const cu::detail::ScopeExit restore{[before = cu::enabled_checks()] { cu::set_checks(before); }};
  cu::set_checks({.bounds = GENERATE(false, true)});
  const auto stream = must(cu::Stream::create());
  const auto scratch = counting();
  auto keys = must(cu::Buffer<int>::from(stream, descending()));
  must(sort(stream, keys, scratch));
  CHECK(must(cu::to_vector(stream, keys)) == ascending());
  CHECK(must(sum(stream, keys, scratch)) == total);
  CHECK(must(sum(stream, must(keys.subspan(2, 3)), scratch)) == 2 + 3 + 4);
  CHECK(must(sum(stream, must(keys.subspan(0, 0)), scratch)) == 0);
  CHECK(scratch->live == 0);
  CHECK(scratch->live_bytes == 0);
}

TEST_CASE("Thrust runs on the given stream without waiting, and its buffers stay alive",
          "[thrust][gpu][gate]") {
  require_gpu();
  const auto home = must(cu::Stream::create());
  const auto stream = must(cu::Stream::create());
  const auto memory = counting();
  auto keys = must(cu::Buffer<int>::from(home, descending(), memory));
  auto sums = must(cu::PinnedBuffer<int>::zeros(n));
  const auto scan = [&](const cu::ThrustPolicy& policy) {
    const auto in = policy.range(std::as_const(keys));
    thrust::inclusive_scan(policy, in.begin(), in.end(), policy.range(sums).begin());
  };
  must(cu::with_thrust(home, scan));  // Loads the kernels, which would wait for the gate.
  must(home.synchronize());
  sums[n - 1] = 0;

  Gate gate{stream};
  must(cu::with_thrust(stream.native(), scan));
  keys = {};
  must_fail(cu::collect(20ms), cudaErrorTimeout);
  CHECK(memory->live == 1);
  CHECK(sums[n - 1] == 0);

  gate.open();
  must(stream.synchronize());
  CHECK(sums[n - 1] == total);
  must(cu::collect());
  CHECK(memory->live == 0);
}

TEST_CASE("a driver call on the handle from Thrust or CUB keeps its place in a late round",
          "[thrust][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto x = must(cu::Buffer<int>::zeros(stream, 1));
  cudaStream_t handle = nullptr;
  SECTION("Thrust") {
    must(cu::with_thrust(
        stream, [&handle](cu::ThrustPolicy policy) { handle = thrust::cuda_cub::stream(policy); }));
  }
  SECTION("CUB") {
    must(cu::with_cub(stream, {}, [&handle](void*, std::size_t&, cudaStream_t on) {
      handle = on;
      return cudaSuccess;
    }));
  }
  cu::Replay replay{stream};
  for (int round = 0; round <= 20; ++round) {
    must(stream.synchronize());
    must(replay.run([&](cu::Recorder& r) {
      must(cu::fill(r, x, 1));
      if (round != 20) return;
      must(cu::check(
          cu::detail::driver().MemsetD32Async(cu::detail::address_of(x.data()), 2, 1, handle)));
    }));
  }
  CHECK(must(cu::read_element(stream, x)) == 2);
}

TEST_CASE("a captured Thrust sort replays, and the graph keeps its temporary memory",
          "[thrust][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto scratch = counting();
  auto keys = must(cu::Buffer<int>::zeros(stream, n));
  auto exec =
      must(must(cu::capture(stream, [&] { return sort(stream, keys, scratch); })).instantiate());
  must(cu::collect());
  CHECK(scratch->live > 0);
  for (int round = 0; round < 3; ++round) {
    must(cu::copy(stream, descending(), keys));
    must(exec.launch(stream));
    CHECK(must(cu::to_vector(stream, keys)) == ascending());
  }
  exec = {};
  must(cu::collect());
  CHECK(scratch->live == 0);
}

TEST_CASE("an algorithm that answers the host fails a capture, and says why", "[thrust][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto scratch = counting();
  const auto values = must(cu::Buffer<int>::from(stream, ascending()));
  must_fail(cu::capture(stream, [&] { static_cast<void>(sum(stream, values, scratch)); }),
            cudaErrorStreamCaptureUnsupported, {"with_thrust", "gives the host an answer"});
  CHECK(must(sum(stream, values)) == total);
  must(cu::collect());
  CHECK(scratch->live == 0);
}

TEST_CASE("Thrust and CUB give errors for memory that they cannot get or reach", "[thrust][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto keys = must(cu::Buffer<int>::from(stream, descending()));
  auto answer = must(cu::Buffer<int>::zeros(stream, 1));
  const auto none = std::make_shared<EmptyResource>();
  must_fail(sort(stream, keys, none), cudaErrorMemoryAllocation, {"resource is empty", "bytes"});
  must_fail(sum_with_cub(stream, keys, answer, none), cudaErrorMemoryAllocation, {"with_cub"});
  must_fail(sort(stream, keys, counting(cu::MemoryKind::host)), cudaErrorInvalidValue,
            {"pageable"});
  const auto pageable = must(cu::HostBuffer<int>::zeros(n));
  must_fail(sum(stream, pageable), cudaErrorInvalidValue, {"pageable"});
  cu::Buffer<int> empty;
  must_fail(sort(stream, empty), cudaErrorInvalidResourceHandle, {"buffer"});
  CHECK(must(cu::to_vector(stream, keys)) == descending());
}

TEST_CASE("another exception passes through with_thrust, and fails the capture", "[thrust][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto body = [](const cu::ThrustPolicy&) { throw std::logic_error{"mine"}; };
  auto capture = must(cu::Capture::begin(stream));
  CHECK_THROWS_AS(cu::with_thrust(stream, body), std::logic_error);
  must_fail(capture.end(), cudaErrorUnknown, {"with_thrust", "exception"});
}

TEST_CASE("CUB gets its storage from the resource, and a graph keeps it", "[thrust][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto scratch = counting();
  auto values = must(cu::Buffer<int>::from(stream, ascending()));
  auto answer = must(cu::Buffer<int>::zeros(stream, 1));
  must(sum_with_cub(stream, values, answer, scratch));
  CHECK(must(cu::read_element(stream, answer)) == total);
  CHECK(scratch->live == 0);

  const auto body = [&] { return sum_with_cub(stream, values, answer, scratch); };
  auto exec = must(must(cu::capture(stream, body)).instantiate());
  must(cu::fill(stream, values, 2));
  values = {};
  must(cu::collect());
  CHECK(scratch->live == 1);
  must(exec.launch(stream));
  CHECK(must(cu::read_element(stream, answer)) == 2 * n);
  exec = {};
  must(cu::collect());
  CHECK(scratch->live == 0);
}

TEST_CASE("CUB's failure is the error of with_cub, and its storage is returned", "[thrust][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto scratch = counting();
  const auto needs_none_and_fails = [](void* storage, std::size_t&, cudaStream_t) {
    return storage == nullptr ? cudaSuccess : cudaErrorInvalidConfiguration;
  };
  must_fail(cu::with_cub(stream, {}, needs_none_and_fails, scratch), cudaErrorInvalidConfiguration,
            {"with_cub", "thrust_test.cu"});
  CHECK(scratch->live == 0);
}

TEST_CASE("a range over a box skips its gaps", "[thrust][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto volume = must(cu::Buffer3D<int>::filled(stream, 3, 3, 3, 1));
  const auto body = [&](const cu::ThrustPolicy& policy) {
    const auto corner = policy.range(volume.region(1, 1, 1, 2, 2, 2));
    thrust::inclusive_scan(policy, corner.begin(), corner.end(), corner.begin());
  };
  must(cu::with_thrust(stream, body));
  CHECK(must(cu::to_vector(stream, volume.slice(2))) == std::vector{1, 1, 1, 1, 5, 6, 1, 7, 8});
  const auto ragged = [&](const cu::ThrustPolicy& policy) {
    return policy.range(cu::Span2D<int>{volume.data(), 1, 2, 6}).size();
  };
  must_fail(cu::with_thrust(stream, ragged), cudaErrorInvalidValue,
            {"pitches of 6", "multiples of 4"});
}

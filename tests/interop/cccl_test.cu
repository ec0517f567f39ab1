#include <culvert/interop/cccl.hpp>

#include "support/counting_resource.hpp"
#include "support/gate.hpp"
#include "support/kernels.hpp"
#include "support/testing.hpp"

#include <culvert/diagnostics/checks.hpp>
#include <culvert/graph/capture.hpp>
#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>

#include <catch2/matchers/catch_matchers_string.hpp>

#include <cuda/buffer>

#include <new>
#include <stdexcept>
#include <vector>

using namespace testing;
using cu::MemoryKind;
using cuda::mr::device_accessible;
using cuda::mr::host_accessible;

static_assert(cuda::mr::resource_with<cu::CcclResource<MemoryKind::device>, device_accessible>);
static_assert(!cuda::has_property<cu::CcclResource<MemoryKind::device>, host_accessible>);
static_assert(!cuda::has_property<cu::CcclResource<MemoryKind::host>, device_accessible>);
static_assert(cuda::mr::resource_with<cu::CcclResource<MemoryKind::pinned>, host_accessible,
                                      device_accessible>);

namespace {

constexpr int n = 1000;
constexpr std::size_t bytes = n * sizeof(int);

/// Throws what `fail` does.
struct Failing {
  void (*fail)();

  [[nodiscard]] void* allocate_sync(std::size_t /*bytes*/, std::size_t /*alignment*/) const {
    fail();
    return nullptr;
  }
  void deallocate_sync(void* /*memory*/, std::size_t /*bytes*/, std::size_t /*alignment*/) {}
  bool operator==(const Failing&) const = default;
  [[maybe_unused]] friend void get_property(const Failing& /*resource*/, host_accessible) {}
};

cu::Result<cu::HostBuffer<int>> allocate_from(void (*fail)()) {
  return cu::HostBuffer<int>::zeros(n, must(cu::from_cccl<MemoryKind::host>(Failing{fail})));
}

}  // namespace

TEST_CASE("an empty stream does not become CCCL's default stream", "[cccl]") {
  must_fail(cu::to_cccl(cu::Stream{}), cudaErrorInvalidResourceHandle, {"stream"});
  CHECK(must(cu::to_cccl(cu::StreamRef::per_thread())).get() == cudaStreamPerThread);
}

TEST_CASE("a resource goes to CCCL's type-erased one and back", "[cccl]") {
  const auto memory = counting(MemoryKind::host);
  const auto adapted = must(cu::to_cccl<MemoryKind::host>(memory));
  CHECK(adapted == must(cu::to_cccl<MemoryKind::host>(memory)));
  CHECK(adapted != must(cu::to_cccl<MemoryKind::host>(counting(MemoryKind::host))));
  const cuda::mr::any_resource<host_accessible> erased{adapted};
  auto buffer = must(cu::HostBuffer<int>::zeros(n, must(cu::from_cccl<MemoryKind::host>(erased))));
  CHECK(memory->live_bytes == bytes);
  buffer = {};
  CHECK(memory->live == 0);
}

TEST_CASE("to_cccl refuses a wrong resource, and its result a wrong alignment", "[cccl]") {
  const auto memory = counting(MemoryKind::host);
  must_fail(cu::to_cccl(memory), cudaErrorInvalidValue, {"host memory, not device"});
  must_fail(cu::to_cccl<MemoryKind::host>(nullptr), cudaErrorInvalidValue, {"null"});
  auto adapted = must(cu::to_cccl<MemoryKind::host>(memory));
  CHECK_THROWS_WITH(adapted.allocate_sync(8, 512), Catch::Matchers::ContainsSubstring("512"));
  CHECK_THROWS_AS(adapted.allocate_sync(8, 3), std::bad_alloc);
  adapted.deallocate_sync(adapted.allocate_sync(0), 0);
  CHECK(memory->live == 0);
}

TEST_CASE("the exceptions of a CCCL resource become errors", "[cccl]") {
  must_fail(allocate_from([] { throw std::bad_alloc{}; }), cudaErrorMemoryAllocation, {"4000"});
  must_fail(allocate_from([] { throw cuda::cuda_error{cudaErrorNotSupported, "no pools"}; }),
            cudaErrorNotSupported, {"no pools"});
  must_fail(allocate_from([] { throw std::logic_error{"mine"}; }), cudaErrorUnknown, {"mine"});
  must_fail(cu::from_cccl<MemoryKind::host>(Failing{}, cu::ReleaseMode::stream_ordered),
            cudaErrorInvalidValue, {"synchronous"});
}

TEST_CASE("work on either library's stream is seen by the other", "[cccl][gpu][gate]") {
  require_gpu();
  const cuda::stream theirs{cuda::device_ref{0}};
  const auto ours = must(cu::Stream::create());
  auto values = must(cu::PinnedBuffer<int>::zeros(n));
  {
    const Gate gate{theirs};
    must(cu::launch(theirs, {4, 256}, add_to, n, 1, values));
    CHECK_FALSE(theirs.is_done());
    must(cu::to_cccl(ours)).wait(theirs);
    must(cu::declare_wait(ours, theirs));
    must(cu::launch(ours, {4, 256}, scale, n, 10, 0, values, values));
    CHECK_FALSE(must(ours.is_complete()));
  }
  must(cu::to_cccl(ours)).sync();
  CHECK(values[n - 1] == 10);
}

TEST_CASE("a CCCL buffer lives in Culvert's pool", "[cccl][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto memory = counting();
  {
    cuda::device_buffer<int> theirs{must(cu::to_cccl(stream)), must(cu::to_cccl(memory)), n,
                                    cuda::no_init};
    CHECK(memory->live_bytes == bytes);
    const cu::Span<int> span{theirs.data(), theirs.size()};
    must(cu::fill(stream, span, 7));
    CHECK(must(cu::to_vector(stream, span)) == std::vector<int>(n, 7));
  }
  CHECK(memory->live == 0);
}

TEST_CASE("a Culvert buffer lives in CCCL's pool", "[cccl][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const cuda::device_memory_pool pool{cuda::device_ref{0}};
  auto resource = must(cu::from_cccl(cuda::device_memory_pool_ref{pool.get()}));
  CHECK(resource->release_mode() == cu::ReleaseMode::stream_ordered);
  auto buffer = must(cu::Buffer<int>::zeros(stream, n, std::move(resource)));
  must(cu::launch(stream, {4, 256}, add_to, n, 3, buffer));
  CHECK(must(cu::to_vector(stream, buffer)) == std::vector<int>(n, 3));
  CHECK(pool.attribute(cuda::memory_pool_attributes::used_mem_current) >= bytes);

  buffer = {};
  must(stream.synchronize());
  CHECK(pool.attribute(cuda::memory_pool_attributes::used_mem_current) == 0);
}

TEST_CASE("a buffer keeps a shared CCCL pool alive", "[cccl][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto resource = must(
      cu::from_cccl(cuda::mr::make_shared_resource<cuda::device_memory_pool>(cuda::device_ref{0})));
  auto buffer = must(cu::Buffer<int>::from(stream, {1, 2}, std::move(resource)));
  must(buffer.resize(stream, 3));
  CHECK(must(cu::to_vector(stream, buffer)) == std::vector{1, 2, 0});
}

TEST_CASE("a synchronous CCCL resource is not made to free behind a running kernel",
          "[cccl][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto memory = std::make_shared<CountingResource>(
      must(cu::from_cccl<MemoryKind::pinned>(cuda::mr::legacy_pinned_memory_resource{})));
  auto buffer = must(cu::PinnedBuffer<int>::zeros(n, memory));
  {
    const Gate gate{stream};
    buffer = {};
    CHECK(memory->live == 1);
  }
  must(cu::collect());
  CHECK(memory->live == 0);
}

TEST_CASE("CCCL's free of memory that is not stream-ordered follows the stream's work",
          "[cccl][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const cuda::stream_ref theirs = must(cu::to_cccl(stream));
  const auto memory = std::make_shared<CountingResource>(must(cu::PlainResource::create()));
  auto adapted = must(cu::to_cccl(memory));
  void* const values = adapted.allocate(theirs, bytes);
  {
    const Gate gate{stream};
    must(cu::launch(stream, {4, 256}, set_all, n, 1, static_cast<int*>(values)));
    adapted.deallocate(theirs, values, bytes);
    must_fail(cu::collect(20ms), cudaErrorTimeout);
    CHECK(memory->live == 1);
  }
  must(cu::collect());
  CHECK(memory->live == 0);
}

TEST_CASE("what CCCL allocates and frees in a capture lives as long as the graph", "[cccl][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const cuda::stream_ref theirs = must(cu::to_cccl(stream));
  const auto memory = counting();
  auto adapted = must(cu::to_cccl(memory));
  auto out = must(cu::Buffer<int>::zeros(stream, n));
  auto graph = must(cu::capture(stream, [&] {
    auto* const scratch = static_cast<int*>(adapted.allocate(theirs, bytes));
    must(cu::launch(stream, {4, 256}, set_all, n, 4, scratch));
    must(cu::launch(stream, {4, 256}, scale, n, 2, 1, scratch, out));
    adapted.deallocate(theirs, scratch, bytes);
  }));
  must(cu::collect());
  CHECK(memory->live == 1);
  must(must(graph.instantiate()).launch(stream));
  CHECK(must(cu::to_vector(stream, out)) == std::vector<int>(n, 9));
  graph = {};
  must(cu::collect());
  CHECK(memory->live == 0);
}

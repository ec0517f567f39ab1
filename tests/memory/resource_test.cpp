#include "support/counting_resource.hpp"
#include "support/gate.hpp"
#include "support/resource_conformance.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <cstdlib>
#include <random>

using namespace testing;

namespace {

using cu::MemoryKind;
constexpr std::size_t mebibyte = std::size_t{1} << 20;

/// Host memory that misbehaves as it is told to.
class Scripted final : public cu::MemoryResource {
 public:
  [[nodiscard]] MemoryKind kind() const noexcept override { return MemoryKind::host; }
  [[nodiscard]] cu::ReleaseMode release_mode() const noexcept override {
    return cu::ReleaseMode::when_idle;
  }
  cu::Result<void*> allocate(std::size_t /*bytes*/, cudaStream_t /*stream*/) override {
    if (trims_needed > 0) return cu::Error{cudaErrorMemoryAllocation, "arena", "the arena is full"};
    ++live;
    return static_cast<void*>(&arena_[offset]);
  }
  void deallocate(void* /*memory*/, std::size_t /*bytes*/, cudaStream_t /*s*/) noexcept override {
    --live;
  }
  void trim() noexcept override { --trims_needed; }

  int trims_needed = 0;
  int offset = 0;
  int live = 0;

 private:
  alignas(alignment) char arena_[alignment]{};
};

void set_device_memory(const char* value) {
#if defined(_WIN32)
  _putenv_s("CULVERT_DEVICE_MEMORY", value);
#else
  setenv("CULVERT_DEVICE_MEMORY", value, 1);  // NOLINT(concurrency-mt-unsafe)
#endif
}

std::uint64_t default_pool_attribute(cudaMemPoolAttr which) {
  cudaMemPool_t pool = nullptr;
  std::uint64_t value = 0;
  must(cu::check(cudaDeviceGetMemPool(&pool, must(cu::Device::current()).native())));
  must(cu::check(cudaMemPoolGetAttribute(pool, which, &value)));
  return value;
}

}  // namespace

TEST_CASE("the plain resources conform", "[resource][gpu]") {
  require_gpu();
  for (const MemoryKind kind :
       {MemoryKind::host, MemoryKind::pinned, MemoryKind::managed, MemoryKind::device}) {
    check_resource(must(cu::PlainResource::create(kind)));
  }
}

TEST_CASE("shareable and managed pools conform", "[resource][pool][gpu]") {
  require_gpu();
  check_resource(must(cu::PoolResource::create({.shareable = true})));
  const auto managed = cu::PoolResource::create({.kind = MemoryKind::managed});
  int driver = 0;
  must(cu::check(cudaDriverGetVersion(&driver)));
  if (driver < 13000) return must_fail(managed, cudaErrorNotSupported, {"managed"});
  check_resource(must(managed));
  const auto numbers = must(cu::ManagedBuffer<int>::filled(1000, 7, must(managed)));
  CHECK(numbers[999] == 7);
  CHECK(must(must(managed)->usage()).used >= numbers.size_bytes());
}

TEST_CASE("the pools conform", "[resource][gpu]") {
  require_gpu();
  for (const MemoryKind kind : {MemoryKind::pinned, MemoryKind::device}) {
    const auto pool = must(cu::PoolResource::create({.kind = kind}));
    check_resource(pool);
    must(must(cu::Device::current()).synchronize());
    CHECK(must(pool->usage()).used == 0);
  }
}

TEST_CASE("a user's resource conforms, and gets back all that it gave", "[resource][gpu]") {
  require_gpu();
  const auto resource = counting();
  check_resource(resource);
  CHECK(resource->live == 0);
  CHECK(resource->live_bytes == 0);
}

TEST_CASE("a buffer keeps its resource alive", "[resource]") {
  auto resource = counting(MemoryKind::host);
  const std::weak_ptr<CountingResource> watch = resource;
  auto buffer = must(cu::HostBuffer<int>::zeros(5, std::move(resource)));
  CHECK(watch.lock()->live_bytes == 20);
  buffer = {};
  CHECK(watch.expired());
}

TEST_CASE("a resource that is out of memory is trimmed and asked again", "[resource]") {
  const auto resource = std::make_shared<Scripted>();
  resource->trims_needed = 1;
  must(cu::HostBuffer<char>::zeros(8, resource));
  resource->trims_needed = 1 << 30;
  const auto refused = cu::HostBuffer<char>::zeros(8, resource);
  must_fail(refused, cudaErrorMemoryAllocation, {"the arena is full", "8 bytes of host memory"});
  CHECK(refused.error().location().line() == __LINE__ - 2);
  CHECK(resource->live == 0);
}

TEST_CASE("misaligned memory is given back and refused", "[resource]") {
  const auto resource = std::make_shared<Scripted>();
  resource->offset = 8;
  must_fail(cu::HostBuffer<char>::zeros(8, resource), cudaErrorInvalidValue, {"multiple of 256"});
  CHECK(resource->live == 0);
}

TEST_CASE("impossible resources and settings are named", "[resource]") {
  must_fail(cu::set_default_resource(nullptr), cudaErrorInvalidValue, {"null"});
  must_fail(cu::PoolResource::create({.kind = MemoryKind::host}), cudaErrorInvalidValue,
            {"not host"});
  must_fail(cu::PoolResource::create({.kind = MemoryKind::pinned, .shareable = true}),
            cudaErrorInvalidValue, {"shareable", "not pinned"});
  const cu::detail::Call call{"test", cu::Location::current()};
  CHECK(must(cu::detail::wants_pool(nullptr, call)));
  CHECK(must(cu::detail::wants_pool("pool", call)));
  CHECK_FALSE(must(cu::detail::wants_pool("plain", call)));
  CHECK_FALSE(must(cu::detail::wants_pool(" Plain\r", call)));
  must_fail(cu::detail::wants_pool("Plane", call), cudaErrorInvalidValue, {"\"Plane\""});
}

TEST_CASE("the default is replaced per kind, and older buffers keep theirs", "[resource][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto older = must(cu::Buffer<int>::zeros(stream, 1));
  const auto mine = counting();
  const auto previous = must(cu::set_default_resource(mine));
  const auto newer = cu::Buffer<int>::zeros(stream, 1);
  const auto pinned = cu::PinnedBuffer<int>::zeros(1);
  const auto resized = older.resize(stream, 2);
  CHECK(must(cu::set_default_resource(previous)) == mine);
  CHECK((newer && pinned && resized));
  CHECK(mine->live == 1);
  CHECK(older.resource() == previous);
  must_fail(cu::PinnedBuffer<int>::zeros(1, mine), cudaErrorInvalidValue,
            {"gives device memory", "holds pinned memory"});
}

TEST_CASE("the defaults are our own pools, not the process's", "[.isolated][resource][gpu]") {
  require_gpu();
  set_device_memory("");
  const auto stream = must(cu::Stream::create());
  const auto buffer = must(cu::Buffer<char>::zeros(stream, mebibyte));
  const auto pinned = must(cu::PinnedBuffer<char>::zeros(mebibyte));
  CHECK(buffer.resource() == must(cu::builtin_pool()));
  CHECK(pinned.resource() == must(cu::builtin_pool(MemoryKind::pinned)));
  CHECK(must(must(cu::builtin_pool())->usage()).used == mebibyte);
  CHECK(default_pool_attribute(cudaMemPoolAttrReservedMemHigh) == 0);
  CHECK(default_pool_attribute(cudaMemPoolAttrReleaseThreshold) == 0);
}

TEST_CASE("CULVERT_DEVICE_MEMORY=plain gives cudaMalloc's memory", "[.isolated][resource][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  set_device_memory("fast");
  must_fail(cu::Buffer<int>::zeros(stream, 1), cudaErrorInvalidValue,
            {"CULVERT_DEVICE_MEMORY", "fast", "pool or plain"});
  set_device_memory("plain");
  auto buffer = must(cu::Buffer<int>::from(stream, {7}));
  CHECK(must(cu::read_element(stream, buffer)) == 7);
  cudaIpcMemHandle_t handle{};
  must(cu::check(cudaIpcGetMemHandle(&handle, buffer.data())));  // Pool memory has none.
}

TEST_CASE("a pool keeps freed memory up to its limit, until trimmed", "[resource][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto pool = must(cu::PoolResource::create());
  const auto kept_after_use = [&] {
    must(cu::Buffer<char>::uninitialized(stream, 128 * mebibyte, pool));
    must(stream.synchronize());
    CHECK(must(pool->usage()).used == 0);
    return must(pool->usage()).reserved;
  };
  CHECK(kept_after_use() >= 128 * mebibyte);
  pool->trim();
  CHECK(must(pool->usage()).reserved == 0);
  must(pool->set_keep_limit(0));
  CHECK(kept_after_use() == 0);
}

TEST_CASE("large pinned buffers are reused, and not rounded up", "[resource][gpu]") {
  require_gpu();
  const bool expects_raw_work = GENERATE(false, true);
  const auto pool = must(
      cu::PoolResource::create({.kind = MemoryKind::pinned, .expects_raw_work = expects_raw_work}));
  const auto stream = must(cu::Stream::create());
  for (int round = 0; round < 6; ++round) {
    auto buffer = must(cu::PinnedBuffer<char>::uninitialized(130 * mebibyte, pool));
    must(cu::fill(stream, buffer.subspan(0, 64), 'x'));
    must(stream.synchronize());
    const cu::PoolUsage usage = must(pool->usage());
    CHECK(usage.used - usage.held_back == 130 * mebibyte);
    CHECK(usage.reserved < (expects_raw_work ? 330 : 200) * mebibyte);
  }
}

TEST_CASE("allocating and freeing do not wait for a busy stream", "[resource][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  must(cu::Buffer<char>::zeros(stream, mebibyte));
  must(cu::PinnedBuffer<char>::zeros(stream, mebibyte));
  const Gate gate{stream};
  must(cu::Buffer<char>::zeros(stream, mebibyte));
  must(cu::PinnedBuffer<char>::zeros(stream, mebibyte));
  CHECK_FALSE(must(stream.is_complete()));
}

TEST_CASE("what one pool keeps is trimmed for another resource",
          "[.isolated][whole_gpu][resource][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const std::size_t most = must(must(stream.device()).memory()).free / 3 * 2;
  const auto plain = must(cu::PlainResource::create());
  must(cu::Buffer<char>::uninitialized(stream, most, must(cu::builtin_pool())));
  must(cu::Buffer<char>::uninitialized(stream, most, plain));
  must(cu::Buffer<char>::uninitialized(stream, most, must(cu::builtin_pool())));
}

TEST_CASE("memory held stays flat over many allocations of mixed sizes", "[resource][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto pool = must(cu::PoolResource::create());
  std::mt19937 random{2};  // NOLINT(bugprone-random-generator-seed)
  std::vector<cu::Buffer<char>> slots(64);
  const auto churn = [&](int count) {
    for (int i = 0; i < count; ++i) {
      const std::size_t bound = std::size_t{2} << (random() % 22);
      auto& slot = slots[random() % slots.size()];
      slot = cu::Buffer<char>::uninitialized(stream, 1 + random() % bound, pool).value();
    }
    return must(pool->usage()).reserved;
  };
  const std::size_t settled = churn(10'000);
  CHECK(churn(90'000) <= 2 * settled);
  CHECK(cu::pending_releases() < 100);
  slots.clear();
  must(stream.synchronize());
  CHECK(must(pool->usage()).used == 0);
}

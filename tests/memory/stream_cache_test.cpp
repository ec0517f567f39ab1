// The caches in front of the pools.

#include "support/gate.hpp"
#include "support/lifetimes.hpp"

#include <culvert/resources/resources.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <random>

using namespace testing;

namespace {

using Bytes = cu::Buffer<std::byte>;
constexpr std::size_t mib = std::size_t{1} << 20;

struct Cached {
  /// Runs the test on an owned stream, on one whose handle is out, and on a borrowed one.
  cu::StreamRef each_stream() const {
    const int kind = GENERATE(0, 1, 2);
    if (kind == 1) static_cast<void>(owned.native());
    return kind == 2 ? cu::StreamRef{raw.get()} : cu::StreamRef{owned};
  }
  [[nodiscard]] cu::PoolUsage usage() const { return must(pool->usage()); }
  void cycle(const cu::StreamRef& stream, std::size_t bytes) const {
    must(Bytes::uninitialized(stream, bytes, pool));
  }

  cu::Stream owned = (require_gpu(), must(cu::Stream::create()));
  RawStream raw;
  std::shared_ptr<cu::PoolResource> pool = must(cu::PoolResource::create());
};

}  // namespace

TEST_CASE_METHOD(Cached, "freed memory serves its own stream again, in order, and no other",
                 "[cache][gpu][gate][no_memcheck]") {
  const auto stream = each_stream();
  const auto other = must(cu::Stream::create());
  auto out = must(Ints::zeros(stream, length));
  auto first = must(Ints::from(stream, all(7), pool));
  const void* const address = first.data();
  must(cu::collect());
  Gate gate{stream};
  must(assign(stream, first, out));
  first = {};
  CHECK(cu::pending_releases() == 0);
  CHECK(usage().cached == length * sizeof(int));
  CHECK(must(Ints::zeros(other, length, pool)).data() != address);

  auto second = must(Ints::zeros(stream, length, pool));
  CHECK(second.data() == address);
  CHECK(second.resource() == pool);
  must(add(other, 1, second));
  CHECK(is_held_up(other));
  gate.open();
  CHECK(must(cu::to_vector(stream, out)) == all(7));
  CHECK(must(cu::to_vector(other, second)) == all(1));
}

TEST_CASE_METHOD(Cached, "reused memory waits for its last life when it moves to another stream",
                 "[cache][gpu][gate][no_memcheck]") {
  const auto stream = each_stream();
  const auto other = must(cu::Stream::create());
  auto out = must(Ints::zeros(stream, length));
  auto first = must(Ints::from(stream, all(7), pool));
  Gate gate{stream};
  must(assign(stream, first, out));
  first = {};
  auto second = must(Ints::uninitialized(stream, length, pool));
  must(cu::fill(other, second, 9));
  CHECK(is_held_up(other));
  gate.open();
  CHECK(must(cu::to_vector(stream, out)) == all(7));
}

TEST_CASE_METHOD(Cached, "cached memory shows in the usage, and goes back when asked",
                 "[cache][gpu][no_memcheck]") {
  const auto stream = each_stream();
  cycle(stream, mib);
  must(stream.synchronize());
  CHECK(usage().cached == mib);
  const auto [used, reserved, cached, held_back] = usage();
  CHECK(used == 0);
  CHECK(reserved >= mib);
  SECTION("trim") {
    pool->trim();
    CHECK(usage().reserved == 0);
  }
  SECTION("collect") { must(cu::collect()); }
  SECTION("a lower keep limit") { must(pool->set_keep_limit(0)); }
  CHECK(usage().cached == 0);
  CHECK(usage().used == 0);
}

TEST_CASE_METHOD(Cached, "a cache ends with its stream", "[cache][gpu][no_memcheck]") {
  auto survivor = must(Bytes::uninitialized(owned, mib, pool));
  cycle(owned, mib);
  REQUIRE(usage().cached == mib);
  SECTION("destroyed") {
    owned = {};
    survivor = {};
  }
  SECTION("released") {
    survivor = {};
    must(cu::check(cudaStreamDestroy(must(owned.release()))));
  }
  CHECK(usage().cached == 0);
  CHECK(usage().used == 0);
}

TEST_CASE_METHOD(Cached, "a cache does not keep a user's pool", "[cache][gpu][no_memcheck]") {
  const auto stream = each_stream();
  cycle(stream, mib);
  REQUIRE(usage().cached == mib);
  const std::weak_ptr<cu::PoolResource> watcher = std::exchange(pool, nullptr);
  CHECK(watcher.expired());
  require_usable(stream);
}

TEST_CASE_METHOD(Cached, "caches are bounded", "[cache][gpu][no_memcheck]") {
  const auto free_at_once = [&](const cu::StreamRef& stream, int count, std::size_t bytes) {
    std::vector<Bytes> buffers(static_cast<std::size_t>(count));
    for (Bytes& buffer : buffers) buffer = must(Bytes::uninitialized(stream, bytes, pool));
  };
  SECTION("in bytes") {
    free_at_once(owned, 160, 4 * mib);
    CHECK(usage().cached == 256 * mib);
  }
  SECTION("in blocks") {
    free_at_once(owned, 5000, 256);
    CHECK(usage().cached == 512 * 256);
  }
  SECTION("over streams that ended unseen") {
    const std::size_t most = must(cu::Device{0}.memory()).total / 16;
    for (std::size_t freed = 0; freed < 2 * most; freed += 256 * mib)
      free_at_once(RawStream{}.get(), 8, 32 * mib);
    CHECK(usage().cached > 0);
    CHECK(usage().cached <= most);
  }
  SECTION("by the keep limit") {
    must(pool->set_keep_limit(64 * mib));
    free_at_once(owned, 20, 8 * mib);
    must(owned.synchronize());
    CHECK(usage().cached > 0);
    CHECK(usage().reserved <= 64 * mib);
  }
}

TEST_CASE_METHOD(Cached, "buffers of mixed sizes never overlap", "[cache][gpu]") {
  const auto stream = each_stream();
  std::mt19937 random{1};
  std::vector<Ints> live(16);
  for (int step = 0; step < 2000; ++step) {
    const std::size_t place = random() % live.size();
    Ints& buffer = live[place];
    if (!buffer.empty()) {
      REQUIRE(must(cu::to_vector(stream, buffer)) == std::vector(buffer.size(), int(place)));
    }
    buffer = must(Ints::uninitialized(stream, 1 + random() % (64U << random() % 8), pool));
    must(cu::fill(stream, buffer, static_cast<int>(place)));
  }
}

TEST_CASE_METHOD(Cached, "caches give way before memory runs out",
                 "[cache][gpu][.isolated][whole_gpu][no_memcheck]") {
  const auto stream = each_stream();
  const std::size_t free = must(cu::Device{0}.memory()).free;
  {
    std::vector<Bytes> buffers(4);
    for (Bytes& buffer : buffers) buffer = must(Bytes::uninitialized(stream, 64 * mib, pool));
  }
  REQUIRE(usage().cached == 256 * mib);
  const auto other = must(cu::Stream::create());
  must(Bytes::uninitialized(other, free - 160 * mib, pool));
  CHECK(usage().cached == 0);
}

TEST_CASE_METHOD(Cached, "a workspace counts what users hold, and keeps its limit",
                 "[cache][gpu][no_memcheck]") {
  const auto stream = each_stream();
  const auto resources = must(cu::Resources::with_stream(stream, {.limit = mib, .upstream = pool}));
  cycle(stream, mib);
  auto held = must(Bytes::uninitialized(stream, mib / 4, resources.workspace()));
  must_fail(Bytes::uninitialized(stream, mib, resources.workspace()), cudaErrorMemoryAllocation);
  CHECK(resources.workspace_usage().used == mib / 4);
  held = {};
  CHECK(resources.workspace_usage().used == 0);
  held = must(Bytes::uninitialized(stream, mib / 4, resources.workspace()));
  CHECK(resources.workspace_usage().used == mib / 4);
}

TEST_CASE("pinned memory is reused only once its copies are done",
          "[cache][gpu][gate][no_memcheck]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto pool =
      must(cu::PoolResource::create({.kind = cu::MemoryKind::pinned, .expects_raw_work = false}));
  auto out = must(Ints::zeros(stream, length));
  auto first = must(cu::PinnedBuffer<int>::from(all(7), pool));
  const void* const address = first.data();
  Gate gate{stream};
  must(cu::copy(stream, first, out));
  first = {};
  const auto second = must(cu::PinnedBuffer<int>::zeros(length, pool));
  CHECK(second.data() != address);
  gate.open();
  CHECK(must(cu::to_vector(stream, out)) == all(7));
  CHECK(must(pool->usage()).cached == length * sizeof(int));
  CHECK(must(cu::PinnedBuffer<int>::zeros(length, pool)).data() == address);
}

TEST_CASE("the switch for the caches names its values", "[cache]") {
  const cu::detail::Call call{"test", cu::Location::current()};
  CHECK(must(cu::detail::wants_shelves(nullptr, call)));
  CHECK(must(cu::detail::wants_shelves("on", call)));
  CHECK_FALSE(must(cu::detail::wants_shelves("off", call)));
  for (const char* off : {"OFF", "0", "false", "off\n"})
    CHECK_FALSE(must(cu::detail::wants_shelves(off, call)));
  must_fail(cu::detail::wants_shelves("2", call), cudaErrorInvalidValue,
            {"CULVERT_STREAM_CACHE", "on or off"});
}

TEST_CASE_METHOD(Cached, "memory outlasts raw work on a handle that was given out long before",
                 "[cache][gpu][gate][no_memcheck]") {
  const std::size_t bytes = GENERATE(mib, 100 * mib);
  const bool stream_ends = GENERATE(false, true);
  cudaStream_t handle = owned.native();
  auto buffer = must(Bytes::zeros(owned, bytes, pool));
  if (GENERATE(false, true)) must(owned.synchronize());
  must(cu::check(cudaStreamSynchronize(handle)));
  Gate gate{handle};
  buffer = {};
  if (stream_ends) owned = {};
  cycle(raw.get(), 256);
  CHECK(usage().used + usage().cached >= bytes);
  gate.open();
  CHECK(eventually([&] { return usage().used + usage().cached == 0; }));
}

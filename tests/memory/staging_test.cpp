#include "support/beside_capture.hpp"
#include "support/fresh_thread.hpp"
#include "support/gate.hpp"
#include "support/kernels.hpp"
#include "support/lifetimes.hpp"

#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/buffer_2d.hpp>
#include <culvert/memory/buffer_3d.hpp>
#include <culvert/memory/detail/transfer/crew.hpp>
#include <culvert/memory/detail/transfer/cutting.hpp>
#include <culvert/memory/read_back.hpp>
#include <culvert/stream/partition.hpp>
#include <culvert/texture/array.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <future>
#include <numeric>
#include <random>
#include <span>

using namespace testing;

namespace {

using Bytes = std::vector<unsigned char>;
using Values = std::vector<int>;

constexpr cu::StagingOptions small_chunks{.threads = 4, .chunk_bytes = 4096, .min_bytes = 1};

/// Applies options for a scope.
class Staged {
 public:
  explicit Staged(cu::StagingOptions options) { must(cu::set_staging_options(options)); }
  ~Staged() { static_cast<void>(cu::set_staging_options(previous_)); }
  Staged(const Staged&) = delete;
  Staged& operator=(const Staged&) = delete;

 private:
  cu::StagingOptions previous_ = cu::staging_options();
};

Bytes noise(std::size_t size) {
  std::minstd_rand random{static_cast<unsigned>(size)};
  Bytes bytes(size);
  for (unsigned char& byte : bytes) byte = static_cast<unsigned char>(random() >> 8);
  return bytes;
}

/// Whether `size` bytes at an odd address go up and come back, with their neighbours untouched.
cu::Result<bool> round_trip(const cu::StreamRef& stream, std::size_t size) {
  Bytes sent = noise(size + 2);
  sent.front() = sent.back() = 0;
  Bytes back(size + 2);
  CULVERT_ASSIGN(auto buffer, cu::Buffer<unsigned char>::zeros(stream, size + 2));
  CULVERT_ASSIGN(const auto inner, buffer.subspan(1, size));
  CULVERT_TRY(cu::copy(stream, std::span{sent}.subspan(1, size), inner));
  CULVERT_TRY(cu::copy(stream, inner, std::span{back}.subspan(1, size)));
  CULVERT_ASSIGN(const auto pinned, cu::PinnedBuffer<unsigned char>::from(stream, buffer));
  CULVERT_TRY(stream.synchronize());
  return back == sent && std::equal(sent.begin(), sent.end(), pinned.begin());
}

/// The most pinned memory that an upload of `size` bytes holds at once.
std::uint64_t staging_memory_for(std::size_t size) {
  const auto stream = must(cu::Stream::create());
  const auto pool = must(cu::builtin_pool(cu::MemoryKind::pinned));
  must(cu::collect());
  must(must(stream.device()).synchronize());
  const std::size_t before = must(pool->usage()).used;
  std::uint64_t peak = 0;
  must(cu::check(cudaMemPoolSetAttribute(pool->native(), cudaMemPoolAttrUsedMemHigh, &peak)));
  must(cu::Buffer<unsigned char>::from(stream, Bytes(size)));
  must(cu::check(cudaMemPoolGetAttribute(pool->native(), cudaMemPoolAttrUsedMemHigh, &peak)));
  return peak > before ? peak - before : 0;
}

}  // namespace

TEST_CASE("staging options are checked, and stay as they were after an error", "[staging]") {
  const Staged staged{small_chunks};
  must_fail(cu::set_staging_options({.threads = 65}), cudaErrorInvalidValue, {"65", "64"});
  must_fail(cu::set_staging_options({.chunk_bytes = 0}), cudaErrorInvalidValue,
            {"0 bytes", "4096"});
  must_fail(cu::set_staging_options({.chunk_bytes = SIZE_MAX}), cudaErrorInvalidValue);
  CHECK(cu::staging_options().threads == 4);
  CHECK(cu::staging_options().chunk_bytes == 4096);
  CHECK(cu::staging_options().min_bytes == 1);
}

TEST_CASE("staged copies are exact at odd sizes, with any number of threads", "[staging][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  for (const unsigned threads : {0U, 1U, 2U, 3U, 64U}) {
    for (const std::size_t chunk : {4096U, 5001U}) {
      const Staged staged{{.threads = threads, .chunk_bytes = chunk, .min_bytes = 1}};
      for (const std::size_t size : {chunk - 1, 4 * chunk, 4 * chunk + 1, 37 * chunk - 1}) {
        CAPTURE(threads, chunk, size);
        CHECK(must(round_trip(stream, size)));
      }
    }
  }
}

TEST_CASE("a large copy is exact with the default staging", "[staging][gpu]") {
  require_gpu();
  CHECK(must(round_trip(must(cu::Stream::create()), (std::size_t{21} << 20) + 3)));
}

TEST_CASE("staging memory is bounded, and none is used when it is off", "[staging][gpu]") {
  require_gpu();
  if (cu::detail::usable_cores() < 2) SKIP("staging needs two processors");
  constexpr std::size_t chunk = 1 << 20;
  const Staged staged{{.threads = 2, .chunk_bytes = chunk, .min_bytes = 8 * chunk}};
  CHECK(staging_memory_for(16 * chunk) == 4 * chunk);
  CHECK(staging_memory_for(8 * chunk - 1) == 0);
  must(cu::set_staging_options({.threads = 0}));
  CHECK(staging_memory_for(16 * chunk) == 0);
}

TEST_CASE("staged copies keep stream order, on every kind of stream", "[staging][gpu]") {
  require_gpu();
  const Staged staged{small_chunks};
  const auto owned = must(cu::Stream::create());
  constexpr int size = 1 << 16;
  for (const cu::StreamRef& stream : {cu::StreamRef{owned}, cu::StreamRef{owned.native()},
                                      cu::StreamRef::legacy(), cu::StreamRef::per_thread()}) {
    CAPTURE(stream);
    auto buffer = must(cu::Buffer<int>::zeros(stream, size));
    Values host(size, 40);
    // With one thread these kernels take milliseconds, so a copy that overtook one would show.
    must(cu::launch(stream, {1, 1}, add_to, size, -1, buffer));
    must(cu::copy(stream, host, buffer));
    host.assign(size, 0);
    must(cu::launch(stream, {1, 1}, add_to, size, 2, buffer));
    must(cu::copy(stream, buffer, host));
    CHECK((host == Values(size, 42)));
  }
}

TEST_CASE("threads make staged copies at once, on their own default streams", "[staging][gpu]") {
  require_gpu();
  const Staged staged{small_chunks};
  const auto work = [](std::size_t size) {
    cu::Result<bool> exact = true;
    for (std::size_t round = 0; round < 10 && exact.value_or(false); ++round) {
      exact = round_trip(cu::StreamRef::per_thread(), size + round);
    }
    return exact;
  };
  cu::Result<bool> first;
  cu::Result<bool> second;
  on_fresh_thread([&] {
    const std::jthread other{[&] { first = work(200'000); }};
    second = work(300'000);
    return cu::Result<void>{};
  });
  CHECK(must(first));
  CHECK(must(second));
}

TEST_CASE("pieces cover a box once, and none is too large", "[staging]") {
  std::mt19937 random{3};
  for (int round = 0; round < 300; ++round) {
    const std::size_t width = 1 + random() % (round % 3 == 0 ? 300 : 20);
    const std::size_t height = 1 + random() % 9;
    const std::size_t depth = 1 + random() % 5;
    const std::size_t most = 16 + random() % 200;
    CAPTURE(width, height, depth, most);
    const std::size_t pitch = width + 3;
    std::vector<std::byte> memory((pitch * height + 5) * depth);
    const cu::detail::ByteBox whole{memory.data(), width, height, depth, pitch, pitch * height + 5};
    const cu::detail::Cutting pieces{whole, most};
    REQUIRE(pieces.most_bytes() <= most);
    std::size_t covered = 0;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const cu::detail::CopyPiece piece = pieces[i];
      REQUIRE((piece.host.bytes() <= pieces.most_bytes() && piece.x % 16 == 0));
      REQUIRE(piece.host.data == whole.row(piece.y, piece.z) + piece.x);
      const std::vector<std::byte> ones(piece.host.bytes(), std::byte{1});
      cu::detail::copy_on_host(
          cu::detail::dense_at(const_cast<std::byte*>(ones.data()), piece.host), piece.host,
          cu::detail::Stores::cached);
      covered += ones.size();
    }
    REQUIRE(covered == whole.bytes());
    REQUIRE(static_cast<std::size_t>(std::ranges::count(memory, std::byte{1})) == covered);
  }
}

TEST_CASE("bytes for the GPU are copied exactly, at any alignment", "[staging]") {
  const Bytes from = noise(3000);
  for (std::size_t offset = 0; offset < 70; ++offset) {
    for (const std::size_t size : {0U, 1023U, 1024U, 2049U}) {
      Bytes to(from.size());
      Bytes expected = to;
      std::copy_n(from.data() + 3, size, expected.data() + offset);
      cu::detail::stream_bytes(reinterpret_cast<std::byte*>(to.data() + offset),
                               reinterpret_cast<const std::byte*>(from.data() + 3), size);
      CAPTURE(offset, size);
      REQUIRE((to == expected));
    }
  }
}

TEST_CASE("a lone copy that one thread would stage slowly is left to CUDA", "[staging][gpu]") {
  require_gpu();
  const Staged staged{{.threads = 1}};
  CHECK(staging_memory_for(std::size_t{4} << 20) == 0);
  CHECK(must(round_trip(must(cu::Stream::create()), (std::size_t{4} << 20) + 1)));
}

TEST_CASE("each task that was offered runs once, whoever has the crew", "[staging][threads]") {
  const auto work = [] {
    bool is_right = true;
    for (std::size_t count = 1; count < 200; ++count) {
      std::vector<int> runs(count + 1);
      const auto run = [&](std::size_t task) { ++runs[task]; };
      {
        cu::detail::Tasks tasks{runs.size(), 3, run};
        for (std::size_t end = 1; end <= count; ++end) tasks.offer(end);
        while (tasks.run_one()) {
        }
      }
      is_right = is_right && runs.back() == 0 &&
                 static_cast<std::size_t>(std::ranges::count(runs, 1)) == count;
    }
    return is_right;
  };
  auto other = std::async(std::launch::async, work);
  CHECK(work());
  CHECK(other.get());

  std::atomic<bool> has_run{false};
  const auto note = [&](std::size_t) { has_run = true; };
  cu::detail::Tasks tasks{1, 1, note};
  tasks.offer(1);
  for (const cu::detail::Deadline limit{10s}; !has_run && limit.pause();) {
  }
  CHECK(has_run);
}

TEST_CASE("a read-back does not wait for another thread's, which is behind a kernel",
          "[staging][gate][threads][gpu][no_memcheck]") {
  require_gpu();
  const auto slow = must(cu::Stream::create());
  const auto quick = must(cu::Stream::create());
  const std::size_t size = GENERATE(256U, 3U << 20);
  CAPTURE(size);
  const auto ones = must(Ints::filled(slow, size, 1));
  auto twos = must(Ints::filled(quick, size, 2));
  must(slow.synchronize());
  Gate gate{slow};
  auto held = std::async(std::launch::async, [&] { return cu::to_vector(slow, ones); });
  const auto is_held = [&](auto time) {
    return held.wait_for(time) == std::future_status::timeout;
  };
  REQUIRE(is_held(50ms));
  CHECK((must(cu::to_vector(quick, twos)) == Values(size, 2)));
  REQUIRE(is_held(20ms));

  // Nor does the rest of a request.
  must(cu::launch(quick, {1, 1}, add_to, 1, 1, twos));
  CHECK(must(cu::read_element(quick, twos)) == 3);
  REQUIRE(is_held(20ms));
  const Values fours(size, 4);
  CHECK((must(cu::to_vector(quick, must(Ints::from(quick, fours)))) == fours));
  REQUIRE(is_held(20ms));
  gate.open();
  CHECK((must(held.get()) == Values(size, 1)));
}

TEST_CASE("uploads behind a kernel return at once, in bounded memory that collect gives back",
          "[staging][gate][gpu][no_memcheck]") {
  require_gpu();
  constexpr std::size_t mebibyte = std::size_t{1} << 20;
  constexpr std::size_t each = mebibyte / sizeof(int);
  const Staged staged{{.min_bytes = 1}};
  const auto stream = must(cu::Stream::create());
  const auto other = must(cu::Stream::create());
  const auto pool = must(cu::builtin_pool(cu::MemoryKind::pinned));
  auto all = must(Ints::zeros(stream, 64 * each));
  must(stream.synchronize());
  must(cu::collect());
  const std::size_t before = must(pool->usage()).used;
  const auto taken = [&] {
    const cu::PoolUsage usage = must(pool->usage());
    return usage.used - usage.held_back - before;
  };

  Gate gate{stream};
  Values host(8 * each);
  for (std::size_t part = 0; part < 8; ++part) {
    std::iota(host.begin(), host.end(), static_cast<int>(part * host.size()));
    must(cu::copy(stream, host, all.subspan(part * host.size(), host.size())));
  }
  CHECK(is_held_up(stream));
  CHECK(taken() == 64 * mebibyte);
  // With no slot left these go CUDA's way, and emptying the caches spares the slots in use.
  CHECK(must(round_trip(other, mebibyte)));
  static_cast<void>(cu::collect(30ms));
  CHECK(taken() == 64 * mebibyte);
  gate.open();

  Values expected(all.size());
  std::iota(expected.begin(), expected.end(), 0);
  CHECK((must(cu::to_vector(stream, all)) == expected));
  CHECK(taken() <= 64 * mebibyte);
  must(cu::collect());
  CHECK(taken() == 0);
}

TEST_CASE("an upload that runs out of slots midway is exact", "[staging][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const Staged staged{{.min_bytes = 1}};
  Values values(3 << 20);
  std::vector<Ints> buffers(7);
  for (Ints& buffer : buffers) buffer = must(Ints::zeros(stream, values.size()));
  must(cu::launch(stream, {1, 1}, lag, 200'000));
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    std::iota(values.begin(), values.end(), static_cast<int>(i));
    must(cu::copy(stream, values, buffers[i]));
  }
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    std::iota(values.begin(), values.end(), static_cast<int>(i));
    CHECK((must(cu::to_vector(stream, buffers[i])) == values));
  }
}

TEST_CASE("one vector is uploaded again and again behind a kernel", "[staging][gpu]") {
  require_gpu();
  constexpr int each = 300'001;
  constexpr int count = 90;
  const Staged staged{{.min_bytes = GENERATE(0U, 1U)}};
  const auto stream = must(cu::Stream::create());
  auto all = must(Ints::uninitialized(stream, each * count));
  Values values(each);
  must(cu::launch(stream, {1, 1}, lag, 100'000));
  for (int i = 0; i < count; ++i) {
    std::iota(values.begin(), values.end(), i * each);
    must(cu::copy(stream, values, all.subspan(i * each, each)));
  }
  Values expected(all.size());
  std::iota(expected.begin(), expected.end(), 0);
  CHECK((must(cu::to_vector(stream, all)) == expected));
}

TEST_CASE("memory that was pinned by a raw call is not staged",
          "[staging][gate][gpu][no_memcheck]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto ones = must(Ints::filled(stream, 1 << 16, 1));
  auto host = must(cu::HostBuffer<int>::zeros(ones.size()));
  must(cu::check(cudaHostRegister(host.data(), host.size_bytes(), 0)));
  Gate gate{stream};
  must(cu::copy(stream, ones, host));
  CHECK(is_held_up(stream));
  gate.open();
  must(stream.synchronize());
  CHECK(std::ranges::count(host, 1) == std::ssize(host));
  must(cu::check(cudaHostUnregister(host.data())));
}

TEST_CASE("rows, boxes and arrays are staged exactly, however they are cut", "[staging][gpu]") {
  require_gpu();
  const Staged staged{small_chunks};
  const auto stream = must(cu::Stream::create());
  // A piece is a run of slices, of rows, and of one row.
  const auto [width, height, depth] = GENERATE(table<std::size_t, std::size_t, std::size_t>(
      {{9, 7, 70}, {100, 33, 3}, {2001, 3, 2}, {300, 1, 20}}));
  CAPTURE(width, height, depth);
  Values values(width * height * depth);
  std::iota(values.begin(), values.end(), 1);
  const auto check = [&](auto&& device, const std::span<const int> sent) {
    must(cu::copy(stream, sent, device));
    auto pinned = must(cu::PinnedBuffer<int>::zeros(sent.size()));
    must(cu::copy(stream, device, pinned));
    CHECK(std::ranges::equal(must(cu::to_vector(stream, device)), sent));
    CHECK(std::ranges::equal(pinned, sent));
  };
  auto rows = must(cu::Buffer2D<int>::uninitialized(stream, width, height * depth));
  check(rows, values);
  auto volume = must(cu::Buffer3D<int>::zeros(stream, width + 2, height + 2, depth + 1));
  const auto inner = must(volume.region(1, 2, 1, width, height, depth));
  check(inner, values);
  const Values whole = must(cu::to_vector(stream, volume));
  CHECK(whole.size() - static_cast<std::size_t>(std::ranges::count(whole, 0)) == values.size());
  auto array =
      must(cu::Array<int, cu::Geometry::volume>::zeros(stream, {width + 3, height + 1, depth + 1}));
  check(must(array.region(3, 1, 1, width, height, depth)), values);

  // With gaps on the host too, which stay as they are.
  Values host(whole.size());
  const auto there = must(must(cu::as_3d(host, width + 2, height + 2, depth + 1))
                              .region(1, 2, 1, width, height, depth));
  must(cu::copy(stream, inner, there));
  CHECK((host == whole));
  must(cu::fill(stream, volume, 0));
  must(cu::copy(stream, there, inner));
  CHECK((must(cu::to_vector(stream, volume)) == whole));
}

TEST_CASE("many threads stage copies of all sizes at once, beside a capture",
          "[staging][threads][gpu]") {
  require_gpu();
  beside_a_capture([] {
    const auto work = [](std::size_t thread) -> cu::Result<bool> {
      CULVERT_ASSIGN(const auto stream, cu::Stream::create());
      cu::Result<bool> exact = true;
      for (std::size_t size = 1000 + thread; size < 9'000'000 && exact.value_or(false); size *= 3)
        exact = round_trip(stream, size);
      return exact;
    };
    std::vector<std::future<cu::Result<bool>>> team;
    team.reserve(8);
    for (std::size_t i = 0; i < 8; ++i) team.push_back(std::async(std::launch::async, work, i));
    for (auto& member : team) CHECK(must(member.get()));
  });
}

TEST_CASE("a staged copy makes a partition's context current on no other thread",
          "[staging][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create({.device = must(cu::Partition::split({16}))[0]}));
  static const std::thread::id own = std::this_thread::get_id();
  static std::atomic<int> elsewhere{0};
  static const auto set_current = cu::detail::driver().CtxSetCurrent;
  const cu::detail::Setting<decltype(cu::detail::Driver::CtxSetCurrent)> counting{
      cu::detail::driver().CtxSetCurrent, [](CUcontext context) noexcept {
        if (std::this_thread::get_id() != own) ++elsewhere;
        return set_current(context);
      }};
  CHECK(must(round_trip(stream, (std::size_t{17} << 20) + 1)));
  CHECK(elsewhere == 0);
}

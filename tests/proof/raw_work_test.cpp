// Raw work that nobody declared, on a stream whose handle is out. It is right with cudaMallocAsync
// and cudaMallocHost, so it must be right with buffers.

#include "proof/random_program_parts.hpp"
#include "support/beside_capture.hpp"
#include "support/raw_calls.hpp"
#include "support/raw_green.hpp"

#include <culvert/memory/growable_buffer.hpp>
#include <culvert/memory/read_back_async.hpp>
#include <culvert/stream/partition.hpp>

#include <algorithm>
#include <future>
#include <optional>

using namespace testing;

namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;

enum class Release { nothing, timed_collect, collect, trim, out_of_memory };

Status make_release(Release how, cu::PoolResource& pool, const cu::StreamRef& stream) {
  switch (how) {
    case Release::nothing: return {};
    case Release::timed_collect: return allowing(cudaErrorTimeout, cu::collect(5ms));
    case Release::collect: return cu::collect();
    case Release::trim: pool.trim(); return {};
    default: return be_refused_memory(stream);
  }
}

struct RawStage : Stage {
  /// Runs the test once with an owned stream whose handle is out, and once with a borrowed one.
  cu::StreamRef exposed_then_borrowed() const {
    if (GENERATE(false, true)) return raw.get();
    static_cast<void>(other.native());
    return other;
  }

  bool is_zero(const Ints& buffer) const {
    return std::ranges::all_of(
        std::vector{std::size_t{0}, buffer.size() / 2, buffer.size() - 1},
        [&](std::size_t at) { return must(cu::read_element(stream, buffer, at)) == 0; });
  }

  static cu::StreamRef on_partition() {
    static const auto parts = must(cu::Partition::split({16}));
    return must(cu::Stream::create({.device = parts[0]}));
  }

  /// It has nothing else, so memory that goes back too early is what the next buffer gets.
  std::shared_ptr<cu::PoolResource> pool = must(cu::PoolResource::create());
};

}  // namespace

TEST_CASE_METHOD(RawStage, "no other stream gets a temporary before its stream's raw work is done",
                 "[raw_work][gpu][gate][threads][no_memcheck]") {
  const cu::StreamRef on = exposed_then_borrowed();
  const Release how = GENERATE(Release::nothing, Release::timed_collect, Release::collect,
                               Release::trim, Release::out_of_memory);
  const std::size_t bytes = GENERATE(std::size_t{1}, std::size_t{32}, std::size_t{128}) * mebibyte;
  const std::size_t count = bytes / sizeof(int);
  const std::size_t buffers = bytes == 32 * mebibyte ? 10 : 1;  // More than a stream's cache takes.
  CAPTURE(static_cast<int>(how), bytes);

  std::vector<Ints> temporaries(buffers);
  for (Ints& each : temporaries) each = must(Ints::zeros(on, count, pool));
  must(on.synchronize());
  Gate gate;
  gate.hold_unseen(on.native());
  for (Ints& each : temporaries)
    must_succeed(
        launch_raw(on.native(), 64, 256, set_all, static_cast<int>(count), 7, each.data()));
  temporaries.clear();

  // A release may wait for the raw work. One that does not has finished when the gate opens.
  std::vector<Ints> fresh(buffers);
  auto made = std::async(std::launch::async, [&]() -> Status {
    CULVERT_TRY(make_release(how, *pool, stream));
    for (Ints& each : fresh) {
      CULVERT_ASSIGN(each, Ints::zeros(stream, count, pool));
    }
    return stream.synchronize();
  });
  made.wait_for(100ms);
  gate.open();
  must(made.get());
  must_succeed(cudaStreamSynchronize(on.native()));
  for (const Ints& each : fresh) CHECK(is_zero(each));

  fresh.clear();
  must(cu::collect());
  CHECK(must(pool->usage()).used == 0);
}

TEST_CASE_METHOD(RawStage, "a temporary outlasts a raw kernel or graph in a green context",
                 "[raw_work][gpu][gate][threads][no_memcheck]") {
  const RawGreen green;
  const cu::StreamRef on = GENERATE(false, true) ? green.stream : on_partition();
  Gate{on}.open();  // Loads the kernel there.
  auto temporary = must(Ints::zeros(on, length, memory));
  must(on.synchronize());
  const bool is_graph = GENERATE(false, true);
  const Release how = GENERATE(Release::collect, Release::out_of_memory);
  CAPTURE(is_graph, static_cast<int>(how));
  Gate gate;
  cudaGraphExec_t exec = nullptr;
  if (is_graph) {
    RawCapture capture{on.native()};
    gate.hold_unseen(on.native());
    exec = capture.instantiate();
    must_succeed(cudaGraphLaunch(exec, on.native()));
  } else {
    gate.hold_unseen(on.native());
  }
  temporary = {};
  auto released = std::async(std::launch::async, [&] { return make_release(how, *pool, stream); });
  released.wait_for(200ms);
  CHECK(memory->live == 1);
  gate.open();
  must(released.get());
  must(cu::collect());
  CHECK(memory->live == 0);
  if (is_graph) must_succeed(cudaGraphExecDestroy(exec));
}

TEST_CASE_METHOD(RawStage, "running out of memory leaves a partition's stream alone, and says so",
                 "[raw_work][gpu][threads]") {
  const cu::StreamRef on = on_partition();
  cudaStream_t handle = on.native();

  must(Ints::zeros(on, 4 * mebibyte, memory));

  {
    RawCapture capture{handle};
    must_succeed(cudaMemsetAsync(out.data(), 0, out.size_bytes(), handle));
    auto refused = std::async(std::launch::async, [&] {
      return Ints::uninitialized(stream, length, std::make_shared<Exhausted>());
    });
    must_fail(refused.get(), cudaErrorMemoryAllocation, {"partition's", "collect()"});
    must_succeed(cudaGraphExecDestroy(capture.instantiate()));
  }
  CHECK(memory->live == 1);
  must(on.synchronize());
  CHECK(memory->live == 0);
}

TEST_CASE_METHOD(RawStage, "memory stays bounded with short-lived green streams and contexts",
                 "[raw_work][gpu][no_memcheck]") {
  const bool ends_contexts = GENERATE(false, true);
  const RawGreen lasting;
  std::size_t peak = 0;
  for (int request = 0; request < 60; ++request) {
    std::optional<RawGreen> brief;
    const RawGreen& green = ends_contexts ? brief.emplace() : lasting;
    cudaStream_t on = green.create_stream();
    must(Ints::uninitialized(on, 16 * mebibyte, pool));
    must_succeed(cudaStreamDestroy(on));
    peak = std::max(peak, must(pool->usage()).reserved);
  }
  CHECK(peak / mebibyte <= 2048);
  must(cu::collect());
  CHECK(must(pool->usage()).used == 0);
}

TEST_CASE_METHOD(RawStage, "a GrowableBuffer grows again behind the raw work from before it shrank",
                 "[raw_work][gpu][gate][no_memcheck]") {
  const cu::StreamRef on = exposed_then_borrowed();
  auto cache = must(cu::GrowableBuffer<int>::create(on, length));
  must(cache.resize(on, length));
  must(cu::fill(on, cache, 5));
  must(on.synchronize());
  Gate gate;
  gate.hold_unseen(on.native());
  must_succeed(cudaMemcpyAsync(out.data(), cache.data(), out.size_bytes(), cudaMemcpyDeviceToDevice,
                               on.native()));
  must(cache.resize(on, 1));
  must(cache.resize(stream, length));
  CHECK(is_held_up(stream));
  gate.open();
  CHECK(result(on) == all(5));
}

TEST_CASE_METHOD(RawStage, "a graph keeps a temporary that only its raw kernels use",
                 "[raw_work][gpu]") {
  const cu::StreamRef on = exposed_then_borrowed();
  const bool begun_raw = GENERATE(false, true);
  const int count = GENERATE(length, 32 << 20);
  const auto body = [&] {
    auto temporary = must(Ints::uninitialized(on, count, pool));
    must_succeed(launch_raw(on.native(), 64, 256, set_all, count, 7, temporary.data()));
    must_succeed(
        launch_raw(on.native(), 1, length, scale, length, 1, 0, temporary.data(), out.data()));
  };
  cu::GraphExec exec;
  if (begun_raw) {
    RawCapture scope{on.native()};
    body();
    exec = must(cu::GraphExec::adopt(scope.instantiate()));
  } else {
    exec = executable(on, body);
  }

  must(cu::collect());
  const auto here = must(Ints::zeros(on, count, pool));
  const auto elsewhere = must(Ints::zeros(stream, count, pool));
  must(stream.synchronize());
  must(exec.launch(on));
  CHECK(result(on) == all(7));
  CHECK(is_zero(here));
  CHECK(is_zero(elsewhere));
}

TEST_CASE_METHOD(RawStage, "a PinnedBuffer is not reused under a raw copy",
                 "[raw_work][gpu][gate][no_memcheck]") {
  const cu::StreamRef on = exposed_then_borrowed();
  const bool collects = GENERATE(false, true);
  std::vector<Ints> parts(3);
  for (Ints& part : parts) part = filled(0);
  must(must(cu::to_vector_async(stream, out)).wait());  // Leaves a block that was not held back.
  must(stream.synchronize());

  Gate gate;
  gate.hold_unseen(on.native());
  int value = 0;
  for (Ints& part : parts) {
    if (collects) try_to_release();
    auto staging = must(cu::PinnedBuffer<int>::filled(length, ++value));
    must_succeed(cudaMemcpyAsync(part.data(), staging.data(), staging.size_bytes(),
                                 cudaMemcpyHostToDevice, on.native()));
  }
  gate.open();
  must_succeed(cudaStreamSynchronize(on.native()));
  value = 0;
  for (const Ints& part : parts) CHECK(must(cu::to_vector(stream, part)) == all(++value));
}

TEST_CASE_METHOD(RawStage,
                 "memory that is held back for raw work is bounded, and shows in the usage",
                 "[raw_work][gpu]") {
  constexpr std::size_t bytes = 64 * mebibyte;
  std::size_t peak = 0;
  for (int request = 0; request < 100; ++request) {
    const RawStream brief;
    must(Ints::uninitialized(brief.get(), bytes / sizeof(int), pool));
    const cu::PoolUsage usage = must(pool->usage());
    if (request == 0) CHECK(usage.used + usage.cached >= bytes);
    peak = std::max(peak, usage.reserved);
  }
  CHECK(peak / mebibyte <= 2048);
  must(cu::collect());
  CHECK(must(pool->usage()).used == 0);
}

TEST_CASE_METHOD(RawStage, "memory that is held back for raw work returns beside a capture",
                 "[raw_work][gpu][threads]") {
  must(Ints::zeros(raw.get(), 32 * mebibyte, pool));
  raw.reset();
  beside_a_capture([&] { must(be_refused_memory(stream)); });
  const cu::PoolUsage usage = must(pool->usage());
  CHECK(usage.used + usage.cached == 0);
}

TEST_CASE_METHOD(Stage, "a worker's PinnedBuffer is not reused under its raw copy",
                 "[raw_work][gpu][gate][threads][no_memcheck]") {
  cudaStream_t handle = GENERATE(false, true) ? other.native() : raw.get();
  std::vector<Ints> parts(3);
  for (Ints& part : parts) part = filled(0);
  const bool is_used = GENERATE(false, true);
  must(cu::PinnedBuffer<int>::filled(length, 0));  // Makes the pool before the gate closes.
  Gate gate;
  gate.hold_unseen(handle);
  auto worker = std::async(std::launch::async, [&]() -> cu::Result<void> {
    int value = 0;
    for (Ints& part : parts) {
      CULVERT_ASSIGN(auto staging, cu::PinnedBuffer<int>::filled(length, ++value));
      if (is_used) {
        CULVERT_TRY(cu::copy(stream, staging, out));
        CULVERT_TRY(stream.synchronize());
      }
      // This thread never makes a raw call itself.
      CULVERT_TRY(std::async(std::launch::async, [&] {
                    return cu::check(cudaMemcpyAsync(part.data(), staging.data(),
                                                     staging.size_bytes(), cudaMemcpyHostToDevice,
                                                     handle));
                  }).get());
    }
    return {};
  });
  worker.wait_for(200ms);
  gate.open();
  must(worker.get());
  must_succeed(cudaStreamSynchronize(handle));
  int value = 0;
  for (const Ints& part : parts) CHECK(must(cu::to_vector(stream, part)) == all(++value));
}

TEST_CASE_METHOD(Stage,
                 "pinned memory is held back within a bound, unless its pool expects no raw work",
                 "[raw_work][gpu][no_memcheck]") {
  const bool expects_raw_work = GENERATE(false, true);
  const auto pinned = must(cu::PoolResource::create(
      {.kind = cu::MemoryKind::pinned, .expects_raw_work = expects_raw_work}));
  const std::size_t count = GENERATE(std::size_t{length}, mebibyte);
  std::size_t peak = 0;
  for (int request = 0; request < 5000; ++request) {
    auto staging = must(cu::PinnedBuffer<int>::uninitialized(count, pinned));
    must(cu::copy(stream, out, staging.subspan(0, length)));
    must(stream.synchronize());
    peak = std::max(peak, must(pinned->usage()).held_back);
  }
  CHECK((peak != 0) == expects_raw_work);
  CHECK(peak <= std::min(256 * mebibyte, 4096 * count * sizeof(int)));
}

TEST_CASE_METHOD(Stage, "pinned buffers that end between two barriers all outlast their raw copies",
                 "[raw_work][gpu][gate][no_memcheck]") {
  const auto pinned = must(cu::PoolResource::create({.kind = cu::MemoryKind::pinned}));
  const RawStream unknown;
  constexpr std::size_t count = 50;
  constexpr std::size_t bytes = length * sizeof(int);
  auto copies = must(Ints::zeros(stream, count * length));
  must(stream.synchronize());
  for (int round = 0; round < 3; ++round) {
    must(cu::collect());
    Gate gate{unknown.get()};
    std::vector<int> expected;
    for (std::size_t i = 0; i < count; ++i) {
      const int value = 100 * round + static_cast<int>(i);
      const auto host = must(cu::PinnedBuffer<int>::from(all(value), pinned));
      must_succeed(cudaMemcpyAsync(copies.data() + i * length, host.data(), bytes,
                                   cudaMemcpyHostToDevice, unknown.get()));
      expected.insert(expected.end(), length, value);
    }
    CHECK(must(pinned->usage()).held_back == count * bytes);
    CHECK(cu::pending_releases() < 5);  // They share one.
    gate.open();
    must(cu::collect());
    CHECK(must(pinned->usage()).held_back == 0);
    CHECK(must(pinned->usage()).used == 0);
    CHECK(must(cu::to_vector(stream, copies)) == expected);
  }
}

TEST_CASE_METHOD(Stage, "pinned memory that is held back makes no device allocation wait",
                 "[raw_work][gpu][gate][no_memcheck]") {
  must(cu::PinnedBuffer<std::byte>::uninitialized(300 * mebibyte));
  Gate gate;
  gate.hold_unseen(raw.get());
  must(Ints::zeros(stream, length, memory));
  CHECK(is_held_up(raw.get()));
  gate.open();
  must(cu::collect());
}

TEST_CASE_METHOD(Stage, "a barrier that work for the host has put off is made by the next wait",
                 "[raw_work][gpu][gate][no_memcheck]") {
  const auto large = counting();
  {
    const RawStream brief;
    must(Ints::uninitialized(brief.get(), 150 * mebibyte, large));
  }
  Gate gate{other};
  must(Ints::zeros(stream, length, memory));
  CHECK(large->live == 1);
  gate.open();
  must(stream.wait(other));
  must(stream.synchronize());
  CHECK(large->live == 0);
}

TEST_CASE_METHOD(RawStage, "a wait for an event frees only what the event is behind",
                 "[raw_work][gpu][gate][no_memcheck]") {
  const bool is_recorded_again = GENERATE(false, true);
  const auto done = must(cu::Event::create());
  const auto third = must(cu::Stream::create());
  auto shared = must(Ints::filled(stream, length, 5, pool));
  must(assign(other, shared, out));
  must(other.synchronize());
  if (!is_recorded_again) must(done.record(other));
  Gate gate{other};
  must(assign(other, shared, out));
  if (is_recorded_again) {
    must(done.record(other));
    must_succeed(cudaEventRecord(done.native(), third.native()));
  }
  shared = {};
  must(stream.wait(done));
  const auto next = must(Ints::filled(stream, length, 9, pool));
  must(stream.synchronize());
  gate.open();
  CHECK(result(other) == all(5));
}

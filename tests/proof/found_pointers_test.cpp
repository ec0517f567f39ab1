// Buffers that work reaches by address alone. tests/kernel has the types that hide pointers.

#include "simulator/simulator.hpp"
#include "support/gate.hpp"
#include "support/lifetimes.hpp"
#include "support/replay.hpp"

#include <culvert/graph/replay.hpp>
#include <culvert/kernel/enqueue.hpp>
#include <culvert/kernel/launch_array.hpp>
#include <culvert/stream/enqueue.hpp>
#include <culvert/stream/launch_host.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <array>
#include <future>

using namespace testing;

namespace {

struct Found {
  /// The first half of a buffer of sevens is of no use.
  Ints make_input(const cu::StreamRef& on) const {
    auto in = must(Ints::from(on, std::vector<int>(2 * length, 7), memory));
    must(on.synchronize());
    return in;
  }
  [[nodiscard]] int held() const {
    try_to_release();
    return memory->live;
  }

  cu::Stream home = (require_gpu(), must(cu::Stream::create()));
  cu::Stream owned = must(cu::Stream::create());
  RawStream raw;
  std::shared_ptr<CountingResource> memory = watched();
  Ints out = must(Ints::zeros(home, length));
};

}  // namespace

TEST_CASE_METHOD(Found, "a pointer into a buffer keeps it, in any call and on any target",
                 "[pointers][gate][no_memcheck]" CULVERT_DRIVER_TAG) {
  const cu::StreamRef stream = GENERATE(false, true) ? cu::StreamRef{raw.get()} : owned;
  const int call = GENERATE(0, 1, 2, 3);
  const int target = GENERATE(0, 1, 2);
  CAPTURE(call, target);
  auto in = make_input(home);
  const int* half = in.data() + length;
  const cu::Span<const int> view{half, length};
  const auto body = [&](const cu::Target& on) -> cu::Result<void> {
    if (call == 0) return assign(on, half, out);
    if (call == 1) return assign(on, view, out);
    if (call == 2) return cu::copy(on, view, out);
    std::array<int, 3> numbers{length, 1, 0};
    int* to = out.data();
    void* arguments[] = {numbers.data(), &numbers[1], &numbers[2], static_cast<void*>(&half),
                         static_cast<void*>(&to)};
    return cu::launch_array(on, one_block, scale, arguments);
  };
  cu::GraphExec exec;
  cu::Replay replay{stream, trusting};
  const auto run = [&] {
    if (target == 1) return exec.launch(stream);
    return target == 0 ? body(stream) : replay.run([&](cu::Recorder& r) { return body(r); });
  };
  if (target == 1) {
    exec = executable(stream, [&] { return body(stream); });
    in = {};
    CHECK(held() == 1);
  }
  for (int round = 0; round < 2; ++round) must(run());
  must(cu::fill(stream, out, 0));
  must(stream.synchronize());

  Gate gate{stream};
  must(run());
  exec = {};
  in = {};
  CHECK(held() == 1);
  gate.open();
  CHECK(must(cu::to_vector(stream, out)) == all(7));
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Found, "an Enqueue and a callback keep the buffers that they are given by address",
                 "[pointers][gate][no_memcheck]" CULVERT_DRIVER_TAG) {
  auto in = make_input(home);
  Gate gate{raw.get()};
  if (GENERATE(false, true)) {
    must(cu::Enqueue::begin(raw.get(), {cu::reads(cu::Span{in.data(), 1})}));
  } else {
    must(cu::launch_host(raw.get(), [pointer = in.data()] { static_cast<void>(pointer); }));
  }
  in = {};
  CHECK(held() == 1);
  gate.open();
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Found, "an untracked argument keeps nothing",
                 "[pointers][gate][no_memcheck]" CULVERT_DRIVER_TAG) {
  auto in = make_input(home);
  Gate gate{owned};
  must(cu::launch(owned, one_block, add_to, 0, 1, cu::untracked(in.data())));
  must(cu::launch(owned, one_block, add_to, 0, 1, cu::untracked(in)));
  in = {};
  CHECK(held() == 0);
  must_fail(cu::launch(owned, one_block, add_to, 0, 1, cu::untracked(in)),
            cudaErrorInvalidResourceHandle, {"argument 3"});
  gate.open();
}

TEST_CASE_METHOD(Found, "an address waits for its buffer's allocation, on any target",
                 "[pointers][gate][no_memcheck]" CULVERT_DRIVER_TAG) {
  const cu::StreamRef stream = GENERATE(false, true) ? cu::StreamRef{raw.get()} : owned;
  const int target = GENERATE(0, 1, 2);
  CAPTURE(target);
  Gate gate{home};
  must(Ints::filled(home, length, 7));  // The memory's previous owner, whose work is still to come.
  auto late = must(Ints::uninitialized(home, length));
  const auto set = [&](const cu::Target& on) {
    return cu::launch(on, one_block, set_all, length, 1, late.data());
  };
  cu::Replay replay{stream, trusting};
  must(target == 0   ? set(stream)
       : target == 1 ? executable(stream, [&] { return set(stream); }).launch(stream)
                     : replay.run(set));
  CHECK(is_held_up(stream));
  gate.open();
  must(home.synchronize());
  CHECK(must(cu::to_vector(stream, late)) == all(1));
}

TEST_CASE_METHOD(Found, "a table keeps the buffers that it leads to, until they are replaced",
                 "[pointers][gate][no_memcheck]" CULVERT_DRIVER_TAG) {
  using Table = cu::Buffer<const int*>;
  const int way = GENERATE(0, 1, 2, 3);
  CAPTURE(way);
  auto in = make_input(home);
  const std::vector<const int*> pointers{nullptr, in.data() + length};
  Table table = must(way == 0 ? Table::from(home, pointers) : Table::zeros(home, 2));
  if (way == 1) must(cu::copy(home, pointers, table));
  if (way == 2) must(cu::fill(home, table, pointers[1]));
  if (way == 3) {
    must(cu::copy(home, must(Table::from(home, pointers)), table));
    must(table.resize(home, 3));
  }
  in = {};
  must(home.synchronize());
  CHECK(held() == 1);

  Gate gate{owned};
  const auto follow = [&](cudaStream_t on, const int* const* /*table*/, int* to) {
    return cu::check(cudaMemcpyAsync(to, pointers[1], length * sizeof(int), cudaMemcpyDefault, on));
  };
  must(cu::enqueue(owned, follow, table, out));
  if (GENERATE(false, true)) {
    table = {};
  } else {
    must(cu::fill(owned, table, nullptr));
  }
  CHECK(held() == 1);
  gate.open();
  CHECK(must(cu::to_vector(owned, out)) == all(7));
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Found, "tables that lead to each other are released",
                 "[pointers]" CULVERT_DRIVER_TAG) {
  auto a = must(cu::Buffer<void*>::zeros(home, 2, memory));
  auto b = must(cu::Buffer<void*>::zeros(home, 2, memory));
  must(cu::copy(home,
                std::vector<void*>{static_cast<void*>(a.data()), static_cast<void*>(b.data())}, a));
  must(cu::fill(home, b, static_cast<void*>(a.data())));
  a = {};
  b = {};
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Found, "a launch in an Enqueue keeps its buffers, although it records no event",
                 "[pointers][gate][no_memcheck]" CULVERT_DRIVER_TAG) {
  auto in = make_input(home);
  must(assign(raw.get(), in, out));
  must(cu::fill(raw.get(), out, 0));
  must(cu::StreamRef{raw.get()}.synchronize());
  Gate gate;
  gate.hold_unseen(raw.get());
  auto scope = must(cu::Enqueue::begin(raw.get()));
  must(assign(scope, in, out));
  if (GENERATE(false, true)) must(scope.end());
  in = {};
  CHECK(held() == 1);
  must(scope.end());
  gate.open();
  CHECK(must(cu::to_vector(raw.get(), out)) == all(7));
  try_to_release();
  CHECK(memory->live == 0);
}

TEST_CASE_METHOD(Found, "addresses are looked up safely while other threads free them and capture",
                 "[pointers][threads][no_memcheck]" CULVERT_DRIVER_TAG) {
  const HandlerLog log;
  std::array<std::atomic<int*>, 8> addresses{};
  std::atomic<int> makers{2};
  const auto make = [&](const std::shared_ptr<cu::MemoryResource>& from) -> cu::Result<void> {
    const cu::detail::ScopeExit done{[&] { --makers; }};
    CULVERT_ASSIGN(const auto stream, cu::Stream::create());
    for (std::size_t i = 0; i < 3000; ++i) {
      CULVERT_ASSIGN(auto buffer, Ints::uninitialized(stream, length << i % 6, from));
      addresses[i % addresses.size()].store(buffer.data(), std::memory_order_relaxed);
      std::this_thread::yield();
    }
    return stream.synchronize();
  };
  const auto mention = [&](const cu::StreamRef& stream, bool captured) -> cu::Result<void> {
    const auto body = [&]() -> cu::Result<void> {
      for (const auto& address : addresses) {
        CULVERT_TRY(
            cu::launch(stream, one_block, add_to, 0, 1, address.load(std::memory_order_relaxed)));
      }
      return {};
    };
    while (makers != 0) {
      if (captured) CULVERT_TRY(cu::capture(stream, body, cu::CaptureMode::this_thread));
      CULVERT_TRY(body());
      CULVERT_TRY(stream.synchronize());
    }
    return {};
  };
  std::future<cu::Result<void>> threads[] = {
      std::async(std::launch::async, make, memory), std::async(std::launch::async, make, nullptr),
      std::async(std::launch::async, mention, cu::StreamRef{owned}, true),
      std::async(std::launch::async, mention, cu::StreamRef{raw.get()}, false)};
  for (auto& thread : threads) must(thread.get());
  CHECK(drains(*memory));
  CHECK(HandlerLog::messages().empty());
}

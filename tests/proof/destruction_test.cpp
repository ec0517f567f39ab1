// Guarantee 4: any owner may be destroyed anywhere.

#include "proof/sample_owners.hpp"
#include "proof/scene.hpp"
#include "support/replay.hpp"

#include <culvert/graph/replay.hpp>

#include <algorithm>
#include <atomic>
#include <future>
#include <optional>
#include <random>
#include <thread>

using namespace testing;

namespace {

/// One owner of every kind, each of which has been used.
class Owners {
 public:
  /// A library handle's release waits for every capture to end.
  explicit Owners(const cu::StreamRef& stream, bool with_handle = true) {
    const auto& side = own(must(cu::Stream::create()));
    const auto& event = own(must(cu::Event::create()));
    const auto plain = count(must(cu::PlainResource::create()));
    const auto page_locked = count(must(cu::PlainResource::create(cu::MemoryKind::pinned)));
    const auto use = [&](auto made) { must(add(stream, 1, own(must(std::move(made))))); };
    use(Ints::zeros(stream, length, count(cu::MemoryKind::device)));
    use(Ints::zeros(side, length, count(cu::MemoryKind::device)));
    use(Ints::zeros(stream, length, plain));
    use(cu::PinnedBuffer<int>::zeros(length, count(cu::MemoryKind::pinned)));
    use(cu::PinnedBuffer<int>::zeros(length, page_locked));
    use(cu::ManagedBuffer<int>::zeros(length, count(cu::MemoryKind::managed)));
    void* raw = nullptr;
    must(cu::check(cudaMalloc(&raw, length * sizeof(int))));
    use(Ints::adopt(static_cast<int*>(raw), length, cudaFree));

    auto& captured = own(must(Ints::zeros(stream, length, count(cu::MemoryKind::device))));
    const auto& host = own(must(cu::HostBuffer<int>::zeros(length, count(cu::MemoryKind::host))));
    must(cu::copy(stream, host, captured));
    const auto& graph = own(must(cu::capture(side, [&] {
      must(cu::launch_host(side, [] {}));
      return add(side, 1, captured);
    })));
    must(own(must(graph.instantiate())).launch(stream));
    must(own(must(graph.instantiate({.raw_launches = true}))).launch(stream));
    must(cu::launch(stream, one_block, own(must(load_store_kernel())), captured));
    const auto& resources =
        own(must(cu::Resources::with_stream(side, {.upstream = count(cu::MemoryKind::device)})));
    if (with_handle) must(resources.handle<ScratchHandle>());
    must(resources.sync_stream());
    auto& replay = own(cu::Replay{stream, trusting});
    for (int round = 0; round < 3; ++round) {
      must(replay.run([&](cu::Recorder& recorder) { return add(recorder, 1, captured); }));
    }
    must(event.record_and_wait(stream));
  }

  /// Destroys them in an order that `seed` picks.
  void destroy(unsigned seed = 0) noexcept {
    std::shuffle(owners_.begin(), owners_.end(), std::mt19937{seed});
    while (!owners_.empty()) owners_.pop_back();
    destroyed_ = true;
  }

  [[nodiscard]] bool are_released() const {
    return eventually([&] {
      return destroyed_ && collect_all() &&
             std::all_of(resources_.begin(), resources_.end(),
                         [](const auto& resource) { return resource->live == 0; });
    });
  }

 private:
  template <class T>
  T& own(T owner) {
    return *static_cast<T*>(owners_.emplace_back(std::make_shared<T>(std::move(owner))).get());
  }
  std::shared_ptr<CountingResource> count(std::shared_ptr<cu::MemoryResource> upstream) {
    return resources_.emplace_back(std::make_shared<CountingResource>(std::move(upstream)));
  }
  std::shared_ptr<CountingResource> count(cu::MemoryKind kind) {
    return count(must(cu::default_resource(kind)));
  }

  std::vector<std::shared_ptr<CountingResource>> resources_;
  std::vector<std::shared_ptr<void>> owners_;
  std::atomic<bool> destroyed_{
      false};  ///< An order that ThreadSanitizer can see, unlike the driver's.
};

void CUDART_CB destroy_owners(void* owners) { static_cast<Owners*>(owners)->destroy(); }

}  // namespace

TEST_CASE_METHOD(Stage, "owners go in any order without waiting for a running kernel",
                 "[guarantee4][gpu][gate][no_memcheck]") {
  const auto user = owned_then_borrowed();
  Owners owners{user};
  Gate gate{GENERATE(true, false) ? stream : other};
  owners.destroy(GENERATE(1U, 2U));
  try_to_release();
  require_usable(raw.get());
  gate.open();
  CHECK(owners.are_released());
}

TEST_CASE_METHOD(Stage, "destroying owners stalls no other thread",
                 "[guarantee4][gpu][gate][threads][no_memcheck]") {
  Owners owners{stream};
  Gate gate{other};
  auto destroyed = std::async(std::launch::async, [&] {
    owners.destroy();
    try_to_release();
    CUcontext current = nullptr;
    cu::detail::driver().CtxGetCurrent(&current);
    return current;
  });
  int launches = 0;
  do {
    must(add(stream, 1, out));
    must(stream.synchronize());
    ++launches;
  } while (destroyed.wait_for(0s) != std::future_status::ready);
  CHECK(destroyed.get() == nullptr);  // The thread is left without a context, as it began.
  CHECK(result(stream) == all(launches));
  gate.open();
  CHECK(owners.are_released());
}

TEST_CASE_METHOD(Stage, "a pool goes with its last buffer, without waiting for a running kernel",
                 "[guarantee4][gpu][gate]") {
  const DriverProbe probe;
  {
    auto device = must(Ints::zeros(raw.get(), length, must(cu::PoolResource::create())));
    auto pinned = must(cu::PinnedBuffer<int>::zeros(
        length, must(cu::PoolResource::create({.kind = cu::MemoryKind::pinned}))));
    must(cu::StreamRef{raw.get()}.synchronize());
    const Gate gate{other};
    device = {};
    pinned = {};
    try_to_release();
  }
  must(cu::collect());
  require_no_leak(probe);
}

TEST_CASE_METHOD(Stage, "owners destroyed during a capture leave it whole",
                 "[guarantee4][gpu][threads]") {
  const auto captured = owned_then_borrowed();
  const bool elsewhere = GENERATE(false, true);
  Owners owners{GENERATE(true, false) ? stream : other};
  const auto body = [&] {
    must(add(captured, 1, out));
    const auto destroy = [&] {
      owners.destroy();
      try_to_release();
    };
    elsewhere ? std::thread{destroy}.join() : destroy();
    must(add(captured, 1, out));
  };
  cu::GraphExec exec;
  SECTION("Culvert's") { exec = executable(captured, body); }
  SECTION("someone else's") {
    RawCapture capture{stream.native()};
    body();
    exec = must(cu::GraphExec::adopt(capture.instantiate()));
  }
  must(exec.launch(stream));
  CHECK(result(stream) == all(2));
  CHECK(owners.are_released());
}

TEST_CASE_METHOD(Stage, "blocking releases on another thread leave a global capture whole",
                 "[guarantee4][gpu][threads][no_memcheck]") {
  Owners owners{other, false};
  owners.destroy();
  const auto exec = executable(stream, [&] {
    CHECK(std::async(std::launch::async, [&] { return owners.are_released(); }).get());
    return add(stream, 1, out);
  });
  must(exec.launch(stream));
  CHECK(result(stream) == all(1));
}

TEST_CASE_METHOD(Stage, "owners may be destroyed in a host callback",
                 "[guarantee4][gpu][threads]") {
  Owners owners{stream};
  SECTION("Culvert's") {
    must(cu::launch_host(stream, [&] { owners.destroy(); }));
  }
  SECTION("Culvert's, with a status") {
    must(cu::launch_host_with_status(stream, [&](const cu::Result<void>&) { owners.destroy(); }));
  }
  SECTION("a raw host function") {
    must(cu::check(cudaLaunchHostFunc(stream.native(), destroy_owners, &owners)));
  }
  SECTION("a raw stream callback") {
    const auto callback = [](cudaStream_t, cudaError_t, void* data) { destroy_owners(data); };
    must(cu::check(cudaStreamAddCallback(stream.native(), callback, &owners, 0)));
  }
  must(stream.synchronize(20s));
  CHECK(owners.are_released());
}

TEST_CASE_METHOD(Stage, "what a callback destroys is released outside it, where CUDA can be called",
                 "[guarantee4][gpu][threads]") {
  std::atomic<int> status{-1};
  int value = 0;
  const auto ask_cuda = [&](int*) { status = cudaStreamQuery(raw.get()); };
  auto buffer = must(cu::HostBuffer<int>::adopt(&value, 1, ask_cuda));
  SECTION("if the callback drops it") {
    must(cu::launch_host(stream, [&] { buffer = {}; }));
  }
  SECTION("if the closure owns it") {
    must(cu::launch_host(stream, [owned = std::move(buffer)] {}));
  }
  SECTION("if someone else's callback drops it") {
    const auto drop = [](void* owner) { *static_cast<cu::HostBuffer<int>*>(owner) = {}; };
    must(cu::check(cudaLaunchHostFunc(stream.native(), drop, &buffer)));
  }
  must(stream.synchronize(20s));
  CHECK(eventually([&] { return status != -1; }));
  CHECK(status == cudaSuccess);
}

TEST_CASE_METHOD(Stage, "after a sticky fault owners go quietly, and so do closures that never ran",
                 "[guarantee4][gpu][gate][fault][.isolated]") {
  Owners owners{stream};
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> closure = token;
  std::atomic<bool> ran{false};
  std::optional<cu::Enqueue> scope{must(cu::Enqueue::begin(raw.get(), {cu::reads(out)}))};
  {
    const Gate gate{stream};
    must(cu::launch(stream, {1, 1}, fault));
    must(cu::launch_host(stream, [&ran, kept = std::move(token)] { ran = true; }));
    must(add(stream, 1, out));
    out = {};
  }
  const auto waited = stream.synchronize();
  must_fail(waited, cudaErrorIllegalAddress);
  CHECK(waited.error().is_sticky());
  scope.reset();
  owners.destroy();
  must(cu::collect(10s));
  must(cu::collect());
  CHECK(cu::pending_releases() == 0);
  CHECK(closure.expired());
  CHECK_FALSE(ran);
}

TEST_CASE_METHOD(Stage, "owners from before cudaDeviceReset go quietly, and new ones work",
                 "[guarantee4][gpu][fault][.isolated]") {
  const bool restart_first = GENERATE(false, true);
  Owners owners{stream};
  auto on_legacy = must(Ints::zeros(cu::StreamRef::legacy(), length));
  auto parked = must(cu::ManagedBuffer<int>::zeros(length));
  parked = {};
  raw.reset();
  must(cu::check(cudaDeviceReset()));
  if (restart_first) require_usable(must(cu::Stream::create()));
  owners.destroy();
  must(cu::collect(10s));
  must(cu::collect());
  require_usable(must(cu::Stream::create()));
  require_usable(cu::StreamRef::legacy());
  require_usable(cu::StreamRef::per_thread());
  on_legacy = {};
  Owners fresh{must(cu::Stream::create())};
  fresh.destroy();
  CHECK(fresh.are_released());
}

TEST_CASE("pools end while other threads wait for the streams of their frees",
          "[guarantee4][gpu][threads][whole_gpu][no_memcheck]") {
  require_gpu();
  const HandlerLog log;
  const auto stream = must(cu::Stream::create());
  std::atomic<bool> is_over{false};
  const auto wait = [&]() -> cu::Result<void> {
    while (!is_over) CULVERT_TRY(stream.synchronize());
    return {};
  };
  const auto churn = [&]() -> cu::Result<void> {
    for (int i = 0; i < 300; ++i) {
      CULVERT_ASSIGN(const auto pool, cu::PoolResource::create());
      CULVERT_TRY(Ints::zeros(stream, length, pool));
    }
    return {};
  };
  auto first = std::async(std::launch::async, wait);
  auto second = std::async(std::launch::async, wait);
  const cu::Result<void> churned = churn();
  is_over = true;
  must(churned);
  must(first.get());
  must(second.get());
  must(cu::collect());
  CHECK(cu::pending_releases() == 0);
  CHECK(HandlerLog::messages().empty());
}

TEST_CASE("a graph and its relatives end on two threads at once",
          "[guarantee4][gpu][threads][no_memcheck]") {
  require_gpu();
  const HandlerLog log;
  const auto stream = must(cu::Stream::create());
  auto x = must(Ints::zeros(stream, length));
  constexpr int rounds = 2000;
  cu::GraphExec exec;
  cu::Graph clone;
  std::atomic<int> turn{0};
  std::jthread other{[&](const std::stop_token& token) {
    for (int round = 0; !token.stop_requested();) {
      if (turn != 2 * round + 1) continue;
      exec = {};
      clone = {};
      turn = 2 * ++round;
    }
  }};
  for (int round = 0; round < rounds; ++round) {
    auto graph = must(cu::capture(stream, [&] { return add(stream, 1, x); }));
    if (round % 2 == 0) {
      exec = must(graph.instantiate());
    } else {
      clone = must(graph.clone());
    }
    ++turn;
    for (int i = 0; i < round % 500; ++i) static_cast<void>(turn.load());  // Varies the moment.
    if (round % 3 == 0) must(must(graph.instantiate()).launch(stream));
    graph = {};
    while (turn % 2 != 0) std::this_thread::yield();
  }
  CHECK(must(cu::to_vector(stream, x)) == all((rounds + 2) / 3));
  must(cu::collect());
  CHECK(cu::pending_releases() == 0);
  CHECK(HandlerLog::messages().empty());
}

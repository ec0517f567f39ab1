#include "support/gate.hpp"
#include "support/kernels.hpp"
#include "support/testing.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>
#include <culvert/resources/resources.hpp>

#include <atomic>
#include <memory>
#include <thread>

using namespace testing;

namespace {

constexpr int n = 64;
const cu::LaunchConfig config{1, n};

/// What the kinds below have done. One test uses it at a time.
struct Journal {
  std::atomic<int> attempts{0};
  int failures_left = 0;
  cudaError_t failure = cudaSuccess;
  std::string destroyed;
} journal;

void start_test() {
  require_gpu();
  must(cu::collect());
  journal.attempts = 0;
  journal.failures_left = 0;
  journal.destroyed.clear();
}

struct NoteDestruction {
  void operator()(const char* name) const { journal.destroyed += name; }
};
using Life = std::unique_ptr<const char, NoteDestruction>;

/// A user's kind whose set-up enqueues work.
struct Table {
  static constexpr auto release_mode = cu::ReleaseMode::when_idle;

  static cu::Result<Table> create(const cu::Resources& /*resources*/, const cu::StreamRef& setup) {
    ++journal.attempts;
    if (journal.failures_left-- > 0) return cu::Error{journal.failure, "making a table"};
    CULVERT_ASSIGN(auto values, cu::Buffer<int>::uninitialized(setup, n));
    CULVERT_TRY(cu::launch(setup, config, set_all, n, 7, values));
    return Table{std::move(values), Life{"table "}};
  }

  cu::Buffer<int> values;
  Life life;
};

/// One that needs another, and whose destructor is taken to block.
struct Plan {
  static cu::Result<Plan> create(const cu::Resources& resources, const cu::StreamRef& /*setup*/) {
    CULVERT_TRY(resources.handle<Table>());
    return Plan{Life{"plan "}};
  }

  Life life;
};

}  // namespace

TEST_CASE("empty Resources give errors", "[resources]") {
  const cu::Resources empty;
  constexpr cudaError_t code = cudaErrorInvalidResourceHandle;
  must_fail(empty.sync_stream(), code, {"Resources is empty"});
  must_fail(empty.device(), code, {"Resources is empty"});
  must_fail(empty.fork(2), code, {"Resources is empty"});
  must_fail(empty.handle<Table>(), code, {"Resources is empty"});
  must_fail(empty.begin_enqueue(), code, {"Resources is empty"});
  must_fail(cu::Buffer<int>::uninitialized(empty, 1, empty.workspace()), code, {"empty"});
  must_fail(cu::Resources::with_stream(empty.stream()), code, {"empty"});
  CHECK(cu::to_string(empty.share()) == "Resources(empty)");
}

TEST_CASE("Resources are a target for their stream", "[resources][gpu][gate]") {
  require_gpu();
  const auto resources = must(cu::Resources::create({.device = cu::Device{0}}));
  auto x = must(cu::Buffer<int>::zeros(resources, n));
  Gate gate{resources};
  must(cu::launch(resources, config, add_to, n, 3, x));
  CHECK_FALSE(must(resources.stream().is_complete()));
  gate.open();
  must(resources.sync_stream());
  CHECK(must(resources.stream().is_complete()));
  CHECK(must(cu::to_vector(resources, x)) == std::vector<int>(n, 3));
  must_fail(cu::Resources::create({.device = cu::Device{1000}}), cudaErrorInvalidDevice, {"1000"});
}

TEST_CASE("a borrowed stream may go before or after its Resources", "[resources][gpu]") {
  start_test();
  const HandlerLog errors;
  cudaStream_t raw = nullptr;
  must(cu::check(cudaStreamCreateWithFlags(&raw, cudaStreamNonBlocking)));
  must(must(cu::Resources::with_stream(raw)).handle<Table>());
  must(cu::collect());
  CHECK(cudaStreamSynchronize(raw) == cudaSuccess);

  auto resources = must(cu::Resources::with_stream(raw));
  CHECK(resources.stream().native() == raw);
  must(resources.handle<Table>());
  must(cu::check(cudaStreamDestroy(raw)));
  resources = {};
  must(cu::collect());
  CHECK(journal.destroyed == "table table ");
  CHECK(HandlerLog::messages().empty());
}

TEST_CASE("workers wait for the main stream, and it waits for them", "[resources][gpu][gate]") {
  require_gpu();
  const auto resources = must(cu::Resources::create());
  auto x = must(cu::Buffer<int>::zeros(resources, n));
  Gate before{resources};
  auto workers = must(resources.fork(2));
  CHECK(workers[0] != workers[1]);
  CHECK(workers[0] == workers[2]);
  must(cu::launch(workers[0], config, add_to, n, 1, x));
  must_fail(workers[0].synchronize(20ms), cudaErrorTimeout);
  before.open();
  must(workers[0].synchronize(10s));

  Gate on_worker{workers[1]};
  must(workers.join());
  must_fail(resources.stream().synchronize(20ms), cudaErrorTimeout);
  on_worker.open();
  CHECK(must(cu::to_vector(resources, x)) == std::vector<int>(n, 1));
  must_fail(workers[0].synchronize(), cudaErrorInvalidResourceHandle, {"empty"});
  must_fail(resources.fork(0), cudaErrorInvalidValue, {"0 workers", "128"});
  must_fail(resources.fork(-1), cudaErrorInvalidValue, {"-1 workers"});
}

TEST_CASE("a fork in a capture makes branches, and joins at its scope's end", "[resources][gpu]") {
  require_gpu();
  const auto resources = must(cu::Resources::create());
  auto x = must(cu::Buffer<int>::zeros(resources, 3 * n));
  const auto graph = must(cu::capture(resources, [&]() -> cu::Result<void> {
    CULVERT_ASSIGN(const cu::Fork workers, resources.fork(3));
    for (std::size_t task = 0; task < 3; ++task) {
      CULVERT_ASSIGN(auto part, x.subspan(task * n, n));
      CULVERT_TRY(cu::launch(workers[task], config, add_to, n, 5, part));
    }
    return {};
  }));
  CHECK(must(graph.nodes()).size() == 3);
  CHECK(must(graph.edges()).empty());
  must(must(graph.instantiate()).launch(resources));
  CHECK(must(cu::to_vector(resources, x)) == std::vector<int>(3 * n, 5));
}

TEST_CASE("a handle is made once, however many threads ask", "[resources][gpu]") {
  start_test();
  const auto resources = must(cu::Resources::create());
  CHECK(journal.attempts == 0);
  Table* found[8]{};
  {
    std::jthread threads[8];
    for (int i = 0; i < 8; ++i) {
      threads[i] = std::jthread{[&, i] { found[i] = resources.handle<Table>().value_or(nullptr); }};
    }
  }
  for (const Table* table : found) CHECK(table == must(resources.share().handle<Table>()));
  CHECK(journal.attempts == 1);
}

TEST_CASE("handles that may block wait for collect, and go in reverse order", "[resources][gpu]") {
  start_test();
  auto resources = must(cu::Resources::create());
  must(resources.handle<Plan>());
  resources = {};
  must(cu::collect(10s));
  CHECK(journal.destroyed.empty());
  must(cu::collect());
  CHECK(journal.destroyed == "plan table ");
}

TEST_CASE("a handle is tried again after running out of memory", "[resources][gpu]") {
  start_test();
  const auto resources = must(cu::Resources::create());
  journal.failures_left = 1;
  journal.failure = cudaErrorNotSupported;
  must_fail(resources.handle<Table>(), cudaErrorNotSupported, {"making a table"});
  CHECK(journal.attempts == 1);

  journal.failures_left = 1;
  journal.failure = cudaErrorMemoryAllocation;
  must(resources.handle<Table>());
  CHECK(journal.attempts == 3);
}

TEST_CASE("queued work keeps handles alive, on workers too", "[resources][gpu][gate]") {
  start_test();
  for (const bool on_worker : {false, true}) {
    journal.destroyed.clear();
    auto resources = must(cu::Resources::create());
    must(resources.handle<Table>());
    const cu::StreamRef stream = on_worker ? must(resources.fork(1))[0] : resources.stream();
    Gate gate{stream};
    resources = {};
    must_fail(cu::collect(20ms), cudaErrorTimeout);
    CHECK(journal.destroyed.empty());
    gate.open();
    must(cu::collect(10s));
    CHECK(journal.destroyed == "table ");
  }
}

TEST_CASE("a handle made in a capture is set up at once, outside it", "[resources][gpu]") {
  start_test();
  const auto resources = must(cu::Resources::create());
  const auto graph = must(cu::capture(resources, [&] { must(resources.handle<Table>()); }));
  CHECK(must(graph.nodes()).empty());
  const Table* const table = must(resources.handle<Table>());
  CHECK(must(cu::to_vector(resources, table->values)) == std::vector<int>(n, 7));
}

TEST_CASE("a graph keeps a handle that was fetched before its capture", "[resources][gpu]") {
  start_test();
  const auto stream = must(cu::Stream::create());
  auto out = must(cu::Buffer<int>::zeros(stream, n));
  auto resources = must(cu::Resources::with_stream(stream));
  const int* const values = must(resources.handle<Table>())->values.data();
  {
    const auto graph = must(cu::capture(
        stream, [&] { return cu::launch(stream, config, scale, n, 2, 0, values, out); }));
    resources = {};
    must(cu::collect());
    REQUIRE(journal.destroyed.empty());
    must(must(graph.instantiate()).launch(stream));
    CHECK(must(cu::to_vector(stream, out)) == std::vector<int>(n, 14));
  }
  must(cu::collect());
  CHECK(journal.destroyed == "table ");
}

TEST_CASE("someone else's capture of a borrowed stream keeps the handles", "[resources][gpu]") {
  start_test();
  const auto owner = must(cu::Stream::create());
  cudaStream_t raw = owner.native();
  cudaGraph_t graph = nullptr;
  must(cu::check(cudaStreamBeginCapture(raw, cudaStreamCaptureModeGlobal)));
  {
    const auto resources = must(cu::Resources::with_stream(raw));
    must(cu::launch(raw, config, add_to, n, 1, must(resources.handle<Table>())->values.data()));
  }
  must(cu::check(cudaStreamEndCapture(raw, &graph)));
  must(cu::collect());
  CHECK(journal.destroyed.empty());
  must(cu::check(cudaGraphDestroy(graph)));
  const cu::detail::Deadline deadline{10s};
  while (journal.destroyed.empty() && deadline.pause()) must(cu::collect());
  CHECK(journal.destroyed == "table ");
}

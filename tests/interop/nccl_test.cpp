// Rank 0 is the test. Rank 1 is a copy of this program that it starts, on the same GPU, over
// loopback.
//
// links: nccl

#include "support/fresh_thread.hpp"
#include "support/gate.hpp"
#include "support/lifetimes.hpp"

#include <culvert/graph/replay.hpp>
#include <culvert/interop/nccl.hpp>
#include <culvert/kernel/enqueue.hpp>
#include <culvert/memory/read_back_async.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>

using namespace testing;
using cu::Collective;
using cu::Communicator;

namespace {

/// NCCL refuses two ranks on one GPU, unless it takes them for two machines.
void stay_on_loopback(const char* host) {
  setenv("NCCL_HOSTID", host, 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  setenv("NCCL_NET_PLUGIN", "none", 1);
}

ncclUniqueId new_id() {
  require_gpu();
  stay_on_loopback("rank-0");
  return must(Communicator::make_id());
}

/// Rank 1, which runs the hidden case `role`, and reads the ids from its standard input.
class Peer {
 public:
  explicit Peer(std::string role) {
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    posix_spawn_file_actions_addclose(&actions, ends[1]);
    std::string program = "/proc/self/exe";
    char* const arguments[] = {program.data(), role.data(), nullptr};
    REQUIRE(posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments, environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[0]);
    input_ = ends[1];
  }
  ~Peer() {
    kill();
    close(input_);
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  [[nodiscard]] Communicator connect(cu::Timeout timeout = 30s) const {
    const ncclUniqueId id = new_id();
    REQUIRE(write(input_, &id, sizeof id) == sizeof id);
    return must(Communicator::create(id, 0, 2, {.timeout = timeout, .connect_timeout = 30s}));
  }
  void kill() {
    if (pid_ != 0) ::kill(pid_, SIGKILL);
    join();
  }
  /// Whether it passed.
  bool join() {
    int status = -1;
    if (pid_ != 0) waitpid(std::exchange(pid_, 0), &status, 0);
    return status == 0;
  }

 private:
  pid_t pid_ = 0;
  int input_ = -1;
};

Communicator join_as_peer() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  stay_on_loopback("rank-1");
  require_gpu();
  ncclUniqueId id{};
  REQUIRE(read(STDIN_FILENO, &id, sizeof id) == sizeof id);
  return must(Communicator::create(id, 1, 2, {.timeout = 30s}));
}

/// What both ranks do.
void run_everything(Communicator ranks) {
  using Values = std::vector<int>;
  const int rank = ranks.rank();
  const RawStream raw;
  const auto owned = must(cu::Stream::create());
  const cu::StreamRef stream = rank == 0 ? cu::StreamRef{raw.get()} : cu::StreamRef{owned};
  const auto in = must(Ints::from(stream, rank == 0 ? Values{1, 2, 3, 4} : Values{50, -6, 70, 80}));
  auto out = must(Ints::zeros(stream, 4));
  const auto after = [&](const Collective& collective, const Ints& result) {
    must(cu::fill(stream, out, 0));
    must(ranks.run(stream, collective));
    must(ranks.synchronize(stream));
    return must(cu::to_vector(stream, result));
  };
  const auto mine = [rank](Values first, Values second) {
    return rank == 0 ? std::move(first) : std::move(second);
  };
  CHECK(after(Collective::all_reduce(in, out), out) == Values{51, -4, 73, 84});
  CHECK(after(Collective::all_reduce(in, out, cu::Reduction::minimum), out) == Values{1, -6, 3, 4});
  CHECK(after(Collective::reduce(in, out, 1, cu::Reduction::product), out) ==
        mine({0, 0, 0, 0}, {50, -12, 210, 320}));
  CHECK(after(Collective::reduce_scatter(in, out.subspan(0, 2)), out) ==
        mine({51, -4, 0, 0}, {73, 84, 0, 0}));
  CHECK(after(Collective::all_gather(in.subspan(2, 2), out), out) == Values{3, 4, 70, 80});
  CHECK(after(Collective::all_to_all(in, out), out) == mine({1, 2, 50, -6}, {3, 4, 70, 80}));
  auto shared = must(Ints::from(stream, {rank, rank + 8}));
  CHECK(after(Collective::broadcast(shared, 1), shared) == Values{1, 9});
  must(ranks.run(stream, {Collective::send(in, 1 - rank), Collective::receive(out, 1 - rank)}));
  CHECK(must(cu::to_vector(stream, out)) == mine({50, -6, 70, 80}, {1, 2, 3, 4}));

  // Raw calls, which NCCL enqueues from its own thread, stay in order.
  const auto sum_twice = [](cudaStream_t on, ncclComm_t comm, int* data) -> cu::Result<void> {
    CULVERT_TRY(cu::check(ncclAllReduce(data, data, 4, ncclInt, ncclSum, comm, on)));
    return cu::check(ncclAllReduce(data, data, 4, ncclInt, ncclSum, comm, on));
  };
  const auto sum_unchecked = [](cudaStream_t on, ncclComm_t comm, int* data) {
    static_cast<void>(ncclAllReduce(data, data, 4, ncclInt, ncclSum, comm, on));
  };
  for (int round = 1; round <= 5; ++round) {
    must(cu::fill(stream, out, round));
    must(cu::enqueue(stream, sum_twice, ranks, out));
    must(cu::enqueue(stream, sum_unchecked, ranks.native(), out));
    CHECK(must(cu::to_vector(stream, out)) == Values(4, 8 * round));
  }

  // Buffers that are dropped behind a busy GPU, beside a capture.
  constexpr int many = 1 << 20;
  auto sums = must(cu::Buffer<double>::zeros(stream, many));
  const auto other = must(cu::Stream::create());
  const auto resource = watched();
  must(ranks.run(stream, Collective::all_reduce(sums, sums, cu::Reduction::average)));
  auto part = must(cu::Buffer<double>::uninitialized(other, many, resource));
  must(cu::fill(other, part, rank + 1.0));
  must(other.synchronize());
  must(ranks.synchronize(stream));
  Gate gate{stream};
  must(cu::capture(other, [&] {
    on_fresh_thread([&] {
      return ranks.run(stream, Collective::all_reduce(part, sums, cu::Reduction::average));
    });
  }));
  part = {};
  try_to_release();
  CHECK(resource->live == 1);
  gate.open();
  CHECK(must(cu::read_element(stream, sums, many - 1)) == 1.5);

  auto x = must(Ints::from(stream, all(1)));
  const auto step = [&](const cu::Target& target) {
    must(add(target, rank, x));
    return ranks.run(target, Collective::all_reduce(x, x));
  };
  {
    cu::Replay replay{stream, {.raw_calls = cu::RawCalls::enqueued}};
    for (int round = 0; round < 5; ++round) must(replay.run(step));
    CHECK(must(cu::to_vector(stream, x)) == all(63));
  }
  // The graph is all that is left of the communicator.
  auto exec = executable(stream, [&] { return step(stream); });
  ranks = {};
  must(cu::collect());
  for (int round = 0; round < 2; ++round) must(exec.launch(stream));
  CHECK(must(cu::to_vector(stream, x)) == all(255));
  exec = {};
  must(cu::collect());
  CHECK(cu::pending_releases() == 0);
}

/// More than a socket takes at once, so that NCCL still has some when the sender's work is done.
constexpr int last_data = 1 << 21;

/// Both ranks connect for a sum.
void sum_once(const Communicator& ranks, const cu::StreamRef& stream, Ints& x) {
  must(ranks.run(stream, Collective::all_reduce(x, x)));
  must(ranks.synchronize(stream));
}

}  // namespace

TEST_CASE("peer: everything", "[.]") { run_everything(join_as_peer()); }

TEST_CASE("peer: one sum each", "[.]") {
  std::vector<Communicator> all;
  while (true) {
    all.push_back(join_as_peer());
    const auto stream = must(cu::Stream::create());
    auto x = must(Ints::zeros(stream, length));
    sum_once(all.back(), stream, x);
  }
}

TEST_CASE("peer: send and exit", "[.]") {
  const Communicator ranks = join_as_peer();
  const auto stream = must(cu::Stream::create());
  for (const int value : {1, 9}) {
    const auto data = must(Ints::filled(stream, last_data, value));
    must(ranks.run(stream, Collective::send(data, 0)));
    must(ranks.synchronize(stream));
  }
}

TEST_CASE("an empty communicator and a wrong rank give errors", "[nccl]") {
  must_fail(Communicator::create({}, 2, 2), cudaErrorInvalidValue, {"no rank 2 among 2"});
  must_fail(Communicator{}.status(), cudaErrorInvalidResourceHandle);
  must_fail(cu::check(ncclInvalidUsage, "mine"), cudaErrorInvalidValue, {"mine", "invalid usage"});
  must_fail(cu::check(ncclInProgress), cudaErrorNotReady, {"enqueue"});
}

TEST_CASE("two processes run every collective, on streams, in graphs and in a Replay",
          "[nccl][gpu][whole_gpu][no_memcheck]") {
  require_gpu();
  const HandlerLog log;
  Peer peer{"peer: everything"};
  run_everything(peer.connect());
  CHECK(peer.join());
}

TEST_CASE("work that a peer never joins ends: by a timeout, an abort or the peer's death",
          "[nccl][gpu][whole_gpu][no_memcheck]") {
  require_gpu();
  const HandlerLog log;
  Peer peer{"peer: one sum each"};
  const auto stream = must(cu::Stream::create());
  auto x = must(Ints::zeros(stream, length));
  const auto connected = [&](cu::Timeout timeout) {
    Communicator ranks = peer.connect(timeout);
    sum_once(ranks, stream, x);
    return ranks;
  };
  const auto get_stuck = [&](const Communicator& ranks) {
    must(ranks.run(stream, Collective::all_reduce(x, x)));
    CHECK(is_held_up(stream));
  };
  {
    const auto ranks = connected(30s);
    const auto exec =
        executable(stream, [&] { return ranks.run(stream, Collective::all_reduce(x, x)); });
    get_stuck(ranks);
    must_fail(ranks.synchronize(stream, 10ms), cudaErrorTimeout, {"aborted"});
    // It ends, although a graph has it.
    must_fail(stream.synchronize(10s), cudaErrorIllegalState, {"results are wrong"});
    // That graph may have been launched on any stream.
    must_fail(must(cu::Stream::create()).synchronize(), cudaErrorIllegalState,
              {"a graph's results are wrong"});
    must_fail(ranks.run(stream, Collective::all_reduce(x, x)), cudaErrorTimeout);
    CHECK(ranks.native() == nullptr);
  }
  must(cu::collect());
  {
    get_stuck(connected(3s));  // Nobody is left to abort it.
    must(cu::collect());
    REQUIRE(eventually([] { return HandlerLog::messages().size() == 1; }));
    CHECK(contains(HandlerLog::messages()[0], "not done after 3"));
    must_fail(stream.synchronize(), cudaErrorIllegalState, {"not done after 3"});
  }
  auto ranks = connected(30s);
  get_stuck(ranks);
  peer.kill();
  must_fail(ranks.synchronize(stream, 10s), cudaErrorOperatingSystem);
  ranks = {};
  must(stream.synchronize(10s));
  require_usable(stream);
}

TEST_CASE("waits fail on a stream whose collective timed out, until the communicator is gone",
          "[nccl][gpu][whole_gpu][no_memcheck]") {
  require_gpu();
  const HandlerLog log;
  const Peer peer{"peer: one sum each"};
  const auto stream = must(cu::Stream::create());
  const auto other = must(cu::Stream::create());
  auto x = must(Ints::zeros(stream, length));
  Communicator ranks = peer.connect(2s);
  sum_once(ranks, stream, x);
  must(ranks.run(stream, Collective::all_reduce(x, x)));
  const auto joined = must(cu::Stream::create());
  const auto by_event = must(cu::Stream::create());
  must(joined.wait(stream));
  const auto event = must(cu::Event::recorded(joined));
  must(by_event.wait(event));
  const auto refused = [](const auto& result) {
    must_fail(result, cudaErrorIllegalState, {"results are wrong", "not done after 2"});
  };
  refused(cu::Device{0}.synchronize());
  refused(cu::read_element(joined, x));
  refused(event.synchronize());
  refused(by_event.synchronize());
  refused(cu::read_element(stream, x));
  refused(cu::to_vector(stream, x));
  refused(must(cu::to_vector_async(stream, x)).wait());
  refused(stream.synchronize());
  refused(stream.is_complete());
  require_usable(other);
  must_fail(cu::enqueue(stream, [](cudaStream_t, ncclComm_t) {}, ranks), cudaErrorTimeout);
  ranks = {};
  require_usable(stream);
  must(cu::collect());
}

TEST_CASE("a rank that returns from main has sent its last data",
          "[nccl][gpu][whole_gpu][no_memcheck]") {
  require_gpu();
  Peer peer{"peer: send and exit"};
  const Communicator ranks = peer.connect();
  const auto stream = must(cu::Stream::create());
  auto data = must(Ints::zeros(stream, last_data));
  for (const int value : {1, 9}) {
    // No gate can tell when the sender has come as far as it can without this rank.
    if (value == 9) std::this_thread::sleep_for(1s);
    must(ranks.run(stream, Collective::receive(data, 1)));
    must(ranks.synchronize(stream, 10s));
    CHECK((must(cu::to_vector(stream, data)) == std::vector<int>(last_data, value)));
  }
  CHECK(peer.join());
}

TEST_CASE("Culvert's thread leaves a communicator alone once its handle is out",
          "[nccl][gpu][no_memcheck]") {
  const auto ranks = must(Communicator::create(new_id(), 0, 1));
  const auto stream = must(cu::Stream::create());
  ncclComm* const raw = ranks.native();
  // NCCL keeps this as the communicator's error, for whoever asks next.
  REQUIRE(ncclBroadcast(nullptr, nullptr, 0, ncclInt, 5, raw, stream.native()) ==
          ncclInvalidArgument);
  std::this_thread::sleep_for(200ms);  // Several of that thread's turns.
  must(ranks.status());
  must_fail(ranks.synchronize(stream), cudaErrorInvalidValue);
}

TEST_CASE("a communicator is made only between captures", "[nccl][gpu][no_memcheck]") {
  const ncclUniqueId id = new_id();
  const auto stream = must(cu::Stream::create());
  const auto create = [&] { return Communicator::create(id, 0, 1); };
  std::future<cu::Result<Communicator>> made;
  must(cu::capture(stream, [&] {
    must_fail(create(), cudaErrorStreamCaptureUnsupported, {"beforehand"});
    made = std::async(std::launch::async, create);
    CHECK(made.wait_for(50ms) == std::future_status::timeout);
  }));
  CHECK(must(made.get()).size() == 1);
  must(cu::collect());
}

TEST_CASE("a rank that nobody joins gives up", "[nccl][gpu][no_memcheck]") {
  must_fail(Communicator::create(new_id(), 0, 2, {.connect_timeout = 200ms}), cudaErrorTimeout,
            {"200"});
  must(cu::collect());
}

TEST_CASE("a wrong collective is refused with its numbers, and harms nothing",
          "[nccl][gpu][no_memcheck]") {
  const ncclUniqueId id = new_id();
  const auto stream = must(cu::Stream::create());
  ncclComm_t raw = nullptr;
  const bool adopts = GENERATE(false, true);
  if (adopts) must(cu::check(ncclCommInitRank(&raw, 1, id, 0)));
  const auto ranks = must(adopts ? Communicator::adopt(raw) : Communicator::create(id, 0, 1));
  CHECK(cu::to_string(ranks) == "Communicator(rank 0 of 1, device 0)");
  auto x = must(Ints::from(stream, {1, 2, 3, 4}));
  auto y = must(Ints::zeros(stream, 4));
  auto host = must(cu::HostBuffer<int>::zeros(4));
  const auto refused = [&](const Collective& wrong, std::initializer_list<std::string_view> words) {
    must_fail(ranks.run(stream, {Collective::all_reduce(x, y), wrong}), cudaErrorInvalidValue,
              words);
  };
  refused(Collective::all_reduce(x, y.subspan(0, 3)),
          {"all_reduce", "input has 4", "output has 3"});
  refused(Collective::all_gather(x.subspan(0, 3), x.subspan(1, 3)), {"overlap"});
  refused(Collective::all_to_all(x, x), {"overlap"});
  refused(Collective::send(x, 1), {"no rank 1"});
  refused(Collective::broadcast(x, -1), {"no rank -1"});
  refused(Collective::receive(host, 0), {"pageable"});
  must_fail(ranks.run(stream, Collective::send(Ints{}, 0)), cudaErrorInvalidResourceHandle);
  must_fail(ranks.run(cudaStreamPerThread, Collective::all_reduce(x, y)), cudaErrorInvalidValue,
            {"per-thread"});
  must(cu::StreamRef::per_thread().synchronize());
  CHECK(must(cu::read_element(stream, y)) == 0);
  must(ranks.run(stream, Collective::all_reduce(x.subspan(0, 0), y.subspan(0, 0))));
  must(ranks.run(stream, Collective::all_reduce(x, y)));
  CHECK(must(cu::read_element(stream, y)) == 1);
  ranks.abort();
  must_fail(ranks.status(), cudaErrorIllegalState, {"aborted"});
}

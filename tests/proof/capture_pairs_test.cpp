// One thread begins, forks, joins and ends captures in a tight loop, while another makes one kind
// of call in a tight loop. Nothing may crash or fail, and the graphs must do their work. Each kind
// of call is a section, so `-c "trim"` runs one.

#include "proof/random_program_parts.hpp"
#include "support/replay.hpp"

#include <culvert/memory/managed.hpp>

#include <future>
#include <random>

using namespace testing;

namespace {

using Time = std::chrono::steady_clock;
using Pinned = cu::PinnedBuffer<int>;

enum class Way { capture, section, raw };

/// The capturing thread's streams.
struct Streams {
  AnyStream captured, forked;
  cu::Stream spare = must(cu::Stream::create());
};

/// What the capturing thread makes between two captures, and hands over with its work in flight.
struct Gift {
  Ints buffer;
  Pinned pinned;
  cu::GraphExec exec;
  cu::Event event;
};

/// What the other thread works with. It destroys the gift after the call.
struct Neighbour {
  cu::Stream stream = must(cu::Stream::create());
  Ints x = must(Ints::zeros(stream, length));
  Ints y = must(Ints::zeros(stream, length));
  Gift gift{};
};

struct Call {
  const char* name;
  Status (*make)(Neighbour&);
  Status (*prepare)(const Streams&, Gift&) = nullptr;
  bool safe_beside_raw = true;
};

Status only_destroy(Neighbour& /*unused*/) { return {}; }

Status give_buffer(const cu::StreamRef& home, const cu::StreamRef& user, Gift& gift) {
  CULVERT_ASSIGN(gift.buffer, Ints::zeros(home, length));
  return add(user, 1, gift.buffer);
}

/// Its first contents, all 7, are still on their way on the captured stream.
Status give_new_buffer(const Streams& streams, Gift& gift) {
  CULVERT_ASSIGN(gift.pinned, Pinned::from(all(7)));
  CULVERT_ASSIGN(gift.buffer, Ints::from(streams.captured.get(), gift.pinned));
  return {};
}

/// The graph adds 1 to a new buffer.
Status give_graph(const Streams& streams, Gift& gift) {
  CULVERT_TRY(give_new_buffer(streams, gift));
  const auto body = [&] { return add(streams.spare, 1, gift.buffer); };
  CULVERT_ASSIGN(const auto graph, cu::capture(streams.spare, body));
  CULVERT_ASSIGN(gift.exec, graph.instantiate());
  return {};
}

Status expect_all(const cu::StreamRef& stream, const Ints& buffer, int value) {
  CULVERT_ASSIGN(const auto values, cu::to_vector(stream, buffer));
  return expect(values == all(value), "other contents");
}

const Call calls[] = {
    {"destroy a buffer of the captured stream", only_destroy,
     [](const Streams& s, Gift& gift) {
       return give_buffer(s.captured.get(), s.captured.get(), gift);
     }},
    {"destroy a buffer of the forked stream", only_destroy,
     [](const Streams& s, Gift& gift) {
       return give_buffer(s.forked.get(), s.forked.get(), gift);
     }},
    {"destroy a buffer that the captured stream used", only_destroy,
     [](const Streams& s, Gift& gift) { return give_buffer(s.spare, s.captured.get(), gift); }},
    {"destroy a buffer that the forked stream used", only_destroy,
     [](const Streams& s, Gift& gift) { return give_buffer(s.spare, s.forked.get(), gift); }},
    {"destroy a pinned buffer that the captured stream copied", only_destroy, give_new_buffer},
    {"destroy a graph that the captured stream launched", only_destroy,
     [](const Streams& s, Gift& gift) -> Status {
       CULVERT_TRY(give_graph(s, gift));
       return gift.exec.launch(s.captured.get());
     }},
    {"destroy a buffer in a callback",
     [](Neighbour& n) {
       return cu::launch_host(n.stream, [held = std::move(n.gift.buffer)]() mutable { held = {}; });
     },
     [](const Streams& s, Gift& gift) {
       return give_buffer(s.captured.get(), s.forked.get(), gift);
     }},
    {"first use a buffer of the captured stream",
     [](Neighbour& n) { return expect_all(n.stream, n.gift.buffer, 7); }, give_new_buffer},
    {"first use it in an Enqueue",
     [](Neighbour& n) -> Status {
       CULVERT_ASSIGN(auto scope, cu::Enqueue::begin(n.stream, {cu::writes(n.gift.buffer)}));
       CULVERT_TRY(scope.end());
       return expect_all(n.stream, n.gift.buffer, 7);
     },
     give_new_buffer},
    {"first use it in a graph",
     [](Neighbour& n) -> Status {
       CULVERT_TRY(n.gift.exec.launch(n.stream));
       return expect_all(n.stream, n.gift.buffer, 8);
     },
     give_graph},
    {"wait for an event of the captured stream",
     [](Neighbour& n) -> Status {
       CULVERT_TRY(n.stream.wait(n.gift.event));
       CULVERT_TRY(n.gift.event.is_complete());
       return n.gift.event.synchronize();
     },
     [](const Streams& s, Gift& gift) -> Status {
       CULVERT_ASSIGN(gift.event, cu::Event::create());
       return gift.event.record(s.captured.get());
     }},
    {"allocate",
     [](Neighbour& n) -> Status {
       for (const int size : {1, 5000, 1 << 20}) CULVERT_TRY(Ints::uninitialized(n.stream, size));
       return {};
     }},
    {"allocate pinned memory",
     [](Neighbour& n) -> Status {
       CULVERT_ASSIGN(auto host, Pinned::zeros(length));
       return cu::copy(n.stream, host, n.x);
     }},
    {"allocate managed memory",
     [](Neighbour& n) -> Status {
       CULVERT_ASSIGN(auto managed, cu::ManagedBuffer<int>::uninitialized(length));
       return assign(n.stream, n.x, managed);
     }},
    {"be refused memory", [](Neighbour& n) { return be_refused_memory(n.stream); }},
    {"trim", [](Neighbour& /*unused*/) { return trim_pools(); }},
    {"collect", [](Neighbour& /*unused*/) { return cu::collect(); }},
    {"collect with a timeout",
     [](Neighbour& /*unused*/) { return allowing(cudaErrorTimeout, cu::collect(100us)); }},
    {"synchronize the device", [](Neighbour& /*unused*/) { return synchronize_device(); }, nullptr,
     false},
    {"launch and synchronize",
     [](Neighbour& n) -> Status {
       CULVERT_TRY(add(n.stream, 1, n.x));
       CULVERT_TRY(n.stream.is_complete());
       CULVERT_TRY(allowing(cudaErrorTimeout, n.stream.synchronize(10us)));
       return n.stream.synchronize();
     }},
    {"fill and copy",
     [](Neighbour& n) -> Status {
       CULVERT_TRY(cu::fill(n.stream, n.x, 5));
       CULVERT_TRY(cu::copy(n.stream, n.x, n.y));
       return expect_all(n.stream, n.y, 5);
     }},
    {"capture and launch another graph",
     [](Neighbour& n) -> Status {
       const auto body = [&] { return add(n.stream, 1, n.x); };
       CULVERT_ASSIGN(const auto graph, cu::capture(n.stream, body));
       CULVERT_ASSIGN(const auto exec, graph.instantiate());
       return exec.launch(n.stream);
     }},
    {"create and destroy streams and events",
     [](Neighbour& n) -> Status {
       for (const auto kind : {StreamKind::owned, StreamKind::exposed, StreamKind::borrowed}) {
         CULVERT_ASSIGN(const auto stream, AnyStream::create(kind));
         CULVERT_ASSIGN(const auto buffer, Ints::zeros(stream.get(), length));
         CULVERT_ASSIGN(const auto event, cu::Event::create());
         CULVERT_TRY(event.record(stream.get()));
         CULVERT_TRY(n.stream.wait(event));
       }
       return {};
     }},
};

/// One way of capturing beside one kind of call.
class Pair {
 public:
  Pair(Way way, StreamKind captured, StreamKind forked, const Call& call)
      : way_(way),
        call_(call),
        streams_{must(AnyStream::create(captured)), must(AnyStream::create(forked))} {}

  void run() {
    auto neighbour = std::async(std::launch::async, [this] {
      Status outcome = call_again_and_again();
      stop_ = true;
      return outcome;
    });
    const Status captured = capture_again_and_again();
    stop_ = true;
    const Status called = neighbour.get();
    INFO("after " << captures_ << " captures and " << calls_ << " calls");
    must(captured);
    must(called);
    CHECK(calls_ > 0);
    CHECK(must(cu::to_vector(streams_.captured.get(), sum_)) == all(expected_));
    must(neighbour_.stream.synchronize());
  }

 private:
  Status capture_again_and_again() {
    const auto start = Time::now();
    const auto goes_on = [&] {
      const auto spent = Time::now() - start;
      return spent < 80ms || (spent < 500ms && std::min(captures_, calls_.load()) < 50) ||
             (spent < 10s && calls_ == 0);
    };
    while (!stop_ && goes_on()) {
      if (call_.prepare != nullptr && gifts_.empty()) {
        std::vector<Gift> batch(32);
        for (Gift& gift : batch) CULVERT_TRY(call_.prepare(streams_, gift));
        gifts_.post(std::move(batch));
      }
      // Several in a row, or this thread might do little but prepare gifts.
      for (int i = 0; i < 16; ++i, ++captures_) CULVERT_TRY(capture_once());
    }
    return {};
  }

  Status capture_once() {
    const cu::StreamRef& stream = streams_.captured.get();
    const bool forks = captures_ % 2 == 1;
    const int added = forks ? 3 : 1;
    if (way_ == Way::section) {
      expected_ += added;
      return replay_.run([&](cu::Recorder& recorder) {
        return recorder.section([&](cudaStream_t on) { return body(on, forks); });
      });
    }
    const auto mode = static_cast<cu::CaptureMode>(captures_ % 3);
    const auto work = [&] { return body(stream, forks); };
    CULVERT_ASSIGN(const auto graph, way_ == Way::raw ? capture_raw(streams_.captured, work, mode)
                                                      : cu::capture(stream, work, mode));
    if (captures_ % 25 != 0) return {};
    CULVERT_ASSIGN(const auto exec, graph.instantiate());
    expected_ += added;
    return exec.launch(stream);
  }

  Status body(const cu::StreamRef& stream, bool forks) {
    CULVERT_TRY(add(stream, 1, sum_));
    if (!forks) return {};
    const cu::StreamRef& side = streams_.forked.get();
    const bool raw = way_ == Way::raw && streams_.forked.is_exposed();
    CULVERT_TRY(raw ? wait_raw(streams_.forked, streams_.captured, event_) : side.wait(stream));
    CULVERT_TRY(add(side, 2, sum_));
    return raw ? wait_raw(streams_.captured, streams_.forked, event_) : stream.wait(side);
  }

  Status call_again_and_again() {
    std::minstd_rand random;
    std::vector<Gift> stock;
    while (!stop_) {
      // A pause of any length, so that the calls meet every phase of a capture.
      const auto until = Time::now() + std::chrono::nanoseconds{random() % 20'000};
      while (Time::now() < until) std::this_thread::yield();
      if (call_.prepare != nullptr) {
        if (stock.empty()) {
          for (std::vector<Gift>& batch : gifts_.take_all()) stock = std::move(batch);
          continue;
        }
        neighbour_.gift = std::move(stock.back());
        stock.pop_back();
      }
      ++calls_;
      CULVERT_TRY(call_.make(neighbour_));
      neighbour_.gift = {};
    }
    return {};
  }

  Way way_;
  const Call& call_;
  Streams streams_;
  cu::Replay replay_{streams_.captured.get(), trusting};
  cu::Event event_ = must(cu::Event::create());
  Ints sum_ = must(Ints::zeros(streams_.captured.get(), length));
  int expected_ = 0;
  long captures_ = 0;

  Neighbour neighbour_;
  Mailbox<std::vector<Gift>> gifts_;
  std::atomic<long> calls_{0};
  std::atomic<bool> stop_{false};
};

/// `kinds` are those of the captured and of the forked stream.
void run_pairs(Way way, std::initializer_list<std::pair<StreamKind, StreamKind>> kinds) {
  require_gpu();
  for (const Call& call : calls) {
    if (way == Way::raw && !call.safe_beside_raw) continue;
    DYNAMIC_SECTION(call.name) {
      const HandlerLog log;
      for (const auto& [captured, forked] : kinds) {
        constexpr const char* names[] = {"owned", "exposed", "borrowed"};
        INFO("captured stream: " << names[static_cast<int>(captured)]
                                 << "; forked stream: " << names[static_cast<int>(forked)]);
        Pair{way, captured, forked, call}.run();
      }
      REQUIRE(collect_all());
      CHECK(HandlerLog::messages() == std::vector<std::string>{});
    }
  }
}

using enum StreamKind;

}  // namespace

// compute-sanitizer makes the loops too slow for the threads to meet.

TEST_CASE("no call on another thread disturbs a Capture",
          "[pairs][threads][no_memcheck]" CULVERT_DRIVER_TAG) {
  run_pairs(Way::capture, {{owned, owned}, {exposed, borrowed}, {borrowed, owned}});
}

TEST_CASE("no call on another thread disturbs a section of a Replay",
          "[pairs][threads][no_memcheck]" CULVERT_DRIVER_TAG) {
  run_pairs(Way::section, {{owned, owned}});
}

TEST_CASE("no call on another thread disturbs a raw capture",
          "[pairs][threads][no_memcheck]" CULVERT_DRIVER_TAG) {
  run_pairs(Way::raw, {{exposed, exposed}, {exposed, owned}, {borrowed, borrowed}});
}

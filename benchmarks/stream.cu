// The host's cost of recording and waiting for events, launching graphs and writing values.

#include "support/tally.cuh"

#include <culvert/stream/flag.hpp>
#include <culvert/stream/value_batch.hpp>

#include <array>
#include <cstdint>
#include <deque>

namespace {

using namespace bench;

struct RawEvent : Raw<cudaEvent_t, cudaEventDestroy> {
  RawEvent()
      : Raw([](cudaEvent_t* out) {
          return cudaEventCreateWithFlags(out, cudaEventDisableTiming);
        }) {}
};

/// Races `raw(cudaStream_t)` against `ours(StreamRef)` on each kind of stream. Both give a round.
template <class RawRound, class OurRound>
void compare(Report& report, const Streams& s, const std::string& work, const char* raw_name,
             RawRound raw, OurRound ours) {
  Race race;
  const Time& first = race.add(raw(s.raw.get()));
  const Time& again = race.add(raw(s.exposed_handle));
  const Time& owned = race.add(ours(s.owned));
  const Time& exposed = race.add(ours(s.exposed));
  const Time& borrowed = race.add(ours(s.borrowed));
  race.run({700ms});

  const Target target = at_most(1.05, 30);
  report.add({work, raw_name, first.host, owned.host, target});
  report.add({work + ", after native()", raw_name, first.host, exposed.host, target});
  report.add({work + ", borrowed stream", raw_name, first.host, borrowed.host, target});
  report.add_noise(raw_name, first.host, again.host);
}

/// A burst of `call` on `stream`, which is raw or Culvert's.
template <class Stream, class Call>
auto burst_on(const Stream& stream, int count, Call call) {
  return burst(count, call, [stream] { finish(stream); });
}

void event_record(Report& report) {
  const Streams s;
  const RawEvent raw_event;
  const auto event = must(cu::Event::create());
  compare(
      report, s, "event record", "cudaEventRecord",
      [&](cudaStream_t stream) {
        return burst_on(stream, 128,
                        [&, stream] { must(cudaEventRecord(raw_event.get(), stream)); });
      },
      [&](const cu::StreamRef& stream) {
        return burst_on(stream, 128, [&event, &stream] { must(event.record(stream)); });
      });
}

/// Runs until the host opens the gate, and for about a second at most.
__global__ void hold(const volatile int* open) {
  const long long start = clock64();
  while (*open == 0 && clock64() - start < 2'000'000'000) {
  }
}

/// CUDA drops a wait for an event that it knows to be complete, so both cases are timed.
void stream_wait(Report& report, bool pending) {
  const Streams s;
  const RawEvent raw_event;
  const auto event = must(cu::Event::create());
  const auto producer = must(cu::Stream::create());
  auto gate = must(cu::PinnedBuffer<int>::zeros(1));
  volatile int& open = gate[0];

  const auto round = [&](auto stream, auto wait) {
    return [&, stream, wait] {
      open = 0;
      if (pending) must(cu::launch(producer, {1, 1}, hold, gate.data()));
      must(event.record(producer));
      must(cudaEventRecord(raw_event.get(), producer.native()));
      if (!pending) finish(producer);
      return burst(64, wait, [&] {
        open = 1;
        finish(producer);
        finish(stream);
      })();
    };
  };
  compare(
      report, s, pending ? "wait, event pending" : "wait, event complete", "cudaStreamWaitEvent",
      [&](cudaStream_t stream) {
        return round(stream, [&, stream] { must(cudaStreamWaitEvent(stream, raw_event.get())); });
      },
      [&](const cu::StreamRef& stream) {
        return round(stream, [&event, &stream] { must(stream.wait(event)); });
      });
}

constexpr unsigned kernels = 10;  // In each graph.

void graph_launch(Report& report) {
  constexpr int n = Tally::n;
  constexpr unsigned a = Tally::a;
  const Streams s;
  const auto builder = must(cu::Stream::create());  // So that `s.owned` is never captured.
  std::deque<Tally> tallies;
  std::deque<RawExec> raw_execs;
  std::deque<cu::GraphExec> execs;

  const auto raw = [&](cudaStream_t stream) {
    Tally& t = tallies.emplace_back(stream);
    const RawExec& exec = raw_execs.emplace_back(raw_capture(stream, [&] {
      for (unsigned i = 0; i < kernels; ++i)
        accumulate<<<1, n, 0, stream>>>(n, a, t.x.data(), t.y.data());
    }));
    return burst_on(stream, 16, [&t, &exec, stream] {
      must(cudaGraphLaunch(exec.get(), stream));
      t.launches += kernels;
    });
  };
  const auto ours = [&](const cu::StreamRef& stream) {
    Tally& t = tallies.emplace_back(stream);
    const auto graph = must(cu::capture(builder, [&] {
      for (unsigned i = 0; i < kernels; ++i)
        must(cu::launch(builder, {1, n}, accumulate, n, a, t.x, t.y));
    }));
    const cu::GraphExec& exec = execs.emplace_back(must(graph.instantiate()));
    return burst_on(stream, 16, [&t, &exec, &stream] {
      must(exec.launch(stream));
      t.launches += kernels;
    });
  };
  compare(report, s, "graph launch", "cudaGraphLaunch", raw, ours);
  for (const Tally& tally : tallies) tally.verify();
}

void value_writes(Report& report) {
  constexpr std::size_t words = 64;
  const auto write =
      driver_function<PFN_cuStreamWriteValue32_v11070>("cuStreamWriteValue32", 11070);
  const auto write_all =
      driver_function<PFN_cuStreamBatchMemOp_v11070>("cuStreamBatchMemOp", 11070);
  const Streams s;
  const Raw<void*, cudaFreeHost> memory{
      [](void** out) { return cudaMallocHost(out, words * sizeof(std::uint32_t)); }};
  auto* const raw_words = static_cast<std::uint32_t*>(memory.get());
  std::array<cu::Flag, words> flags;
  for (cu::Flag& flag : flags) flag = must(cu::Flag::create());
  const auto address = [&](std::size_t i) { return reinterpret_cast<CUdeviceptr>(raw_words + i); };
  const auto read_raw = [&](std::size_t i) { return raw_words[i]; };
  const auto read_flag = [&](std::size_t i) { return must(flags[i].load()); };

  // Every call writes a new value to all words, and every round checks that the last one arrived.
  std::uint32_t value = 0;
  Race race;
  const auto add = [&](auto stream, auto read, auto write_words) -> const Time& {
    return race.add([&value, stream, read, write_words] {
      const auto call = [&] {
        ++value;
        write_words();
      };
      const Time time = time_calls(4, call, [&] { finish(stream); });
      for (std::size_t i = 0; i < words; ++i) require(read(i) == value, "a write did not arrive");
      return Time{time.host / words, time.total / words};
    });
  };
  const auto one_by_one = [&](cudaStream_t stream) -> const Time& {
    return add(stream, read_raw, [&, stream] {
      for (std::size_t i = 0; i < words; ++i) must(write(stream, address(i), value, 0));
    });
  };
  const cu::StreamRef owned = s.owned;
  std::array<CUstreamBatchMemOpParams, words> entries{};
  cu::ValueBatch batch;

  const Time& raw = one_by_one(s.raw.get());
  const Time& raw_again = one_by_one(s.exposed_handle);
  const Time& raw_batch = add(s.raw.get(), read_raw, [&] {
    for (std::size_t i = 0; i < words; ++i) {
      entries[i].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
      entries[i].writeValue.address = address(i);
      entries[i].writeValue.value = value;
    }
    must(write_all(s.raw.get(), words, entries.data(), 0));
  });
  const Time& single = add(owned, read_flag, [&] {
    for (cu::Flag& flag : flags) must(cu::write_value(owned, flag, value));
  });
  const Time& batched = add(owned, read_flag, [&] {
    batch.clear();
    for (cu::Flag& flag : flags) batch.write(flag, value);
    must(batch.enqueue(owned));
  });
  race.run({1s});

  const std::string work = "batch of 64 value writes, per write";
  report.add({work, "raw, one by one", raw.host, batched.host, faster(8)});
  report.add({work, "write_value", single.host, batched.host, faster(8)});
  report.add({work, "cuStreamBatchMemOp", raw_batch.host, batched.host});
  report.add({"the same, until done", "raw, one by one", raw.total, batched.total});
  report.add({"write_value", "raw, one by one", raw.host, single.host});
  report.add_noise("raw, one by one", raw.host, raw_again.host);
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [](Report& report) {
    report.begin(open_gpu());
    report.section("event record", event_record);
    report.section("stream wait", [](Report& r) {
      stream_wait(r, false);
      stream_wait(r, true);
    });
    report.section("graph launch", graph_launch);
    report.section("value writes", value_writes);
  });
}

// `with_pinned` in a Replay's body gives its memory back at once, as it does in a plain loop.

#include "proof/scene.hpp"
#include "support/raw_calls.hpp"
#include "support/replay.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/kernel/enqueue.hpp>
#include <culvert/memory/copy.hpp>
#include <culvert/memory/pin.hpp>

#include <algorithm>
#include <stdexcept>

using namespace testing;

namespace {

/// The ways in which work comes by the memory.
enum class Way { vector, new_buffer, span, kernel, pointer, touching, enqueue, pure, section };

cu::Result<void> copy_raw(cudaStream_t on, const int* from, int* to) {
  return cu::check(cudaMemcpyAsync(to, from, length * sizeof(int), cudaMemcpyDefault, on));
}

cu::Result<void> add_one(cudaStream_t on, cu::Span<int> counts) {
  return add(cu::StreamRef{on}, 1, counts);
}

struct Pinning : Stage {
  cu::Result<void> upload(Way way, cu::Recorder& r, cu::Span<int> pinned) {
    switch (way) {
      case Way::vector: return cu::copy(r, host, out);
      case Way::new_buffer: return cu::copy(r, must(Ints::from(r, host)), out);
      case Way::span: return cu::copy(r, pinned, out);
      case Way::kernel: return assign(r, pinned, out);
      case Way::pointer: {
        const int* const address = pinned.data();
        return assign(r, address, out);
      }
      case Way::touching: return cu::copy(r.touching({cu::reads(pinned)}), pinned, out);
      case Way::enqueue: return cu::enqueue(r, copy_raw, pinned, out);
      case Way::pure: return cu::enqueue(r, cu::pure(copy_raw), pinned, out);
      default:
        return r.section([&](cudaStream_t on) { return cu::copy(cu::StreamRef{on}, pinned, out); });
    }
  }

  /// Runs the test once for each kind of stream.
  cu::StreamRef each_stream() const {
    return GENERATE(true, false) ? owned_then_borrowed()
                                 : cu::StreamRef{must(cu::Stream::create({.ordered = true}))};
  }

  std::vector<int> host = all(0);
  cu::ReplayOptions options = GENERATE(cu::ReplayOptions{}, trusting);
};

}  // namespace

TEST_CASE_METHOD(Pinning, "a round reads a vector before with_pinned gives it back",
                 "[replay][pin][gpu]") {
  const Way way = GENERATE(Way::vector, Way::new_buffer, Way::span, Way::kernel, Way::pointer,
                           Way::touching, Way::enqueue, Way::pure, Way::section);
  const cu::StreamRef on = each_stream();
  CAPTURE(way, options, on);
  auto first = must(Ints::zeros(on, length));
  cu::Replay replay{on, options};
  for (int round = 1; round <= 6; ++round) {
    must(replay.run([&](cu::Recorder& r) {
      for (const int value : {round, 10 * round}) {
        must(cu::copy(r, out, first));
        std::ranges::fill(host, value);
        must(cu::with_pinned(host, [&](cu::Span<int> pinned) { return upload(way, r, pinned); }));
        std::ranges::fill(host, -1);
        for (int i = 0; i < 4; ++i) must(add(r, 1, out));
      }
    }));
    CHECK(must(cu::to_vector(on, first)) == all(round + 4));
    CHECK(result(on) == all(10 * round + 4));
  }
}

TEST_CASE_METHOD(Pinning, "a round's results are in the vector when with_pinned returns",
                 "[replay][pin][gpu]") {
  cu::Replay replay{each_stream(), options};
  cu::Replay inner{other, options};
  const bool is_nested = GENERATE(false, true);
  for (int round = 1; round <= 6; ++round) {
    must(replay.run([&](cu::Recorder& r) {
      const auto download = [&] {
        must(cu::with_pinned(host, [&](cu::Span<int> pinned) {
          must(cu::copy(r, out, pinned));
          must(cu::launch(r, {1, 1}, lag, 2'000));
          return add(r.touching({cu::writes(pinned)}), 100, pinned);
        }));
        CHECK(host == all(round + 100));
      };
      must(cu::fill(r, out, round));
      is_nested ? must(inner.run([&](cu::Recorder&) { download(); })) : download();
    }));
  }
}

TEST_CASE_METHOD(Pinning, "a declaration may outlive the memory that with_pinned lent",
                 "[replay][pin][gpu]") {
  const cu::StreamRef on = each_stream();
  must(cu::Replay{on, options}.run([&](cu::Recorder& r) {
    must(cu::with_pinned(
        host, [&](cu::Span<int> pinned) { r.touching({cu::reads(pinned), cu::writes(out)}); }));
    return add(r, 7, out);
  }));
  CHECK(result(on) == all(7));
}

TEST_CASE_METHOD(Pinning, "with_pinned unpins in a round that fails", "[replay][pin][gpu]") {
  cu::Replay replay{stream, options};
  const auto run = [&](auto fail) {
    return replay.run([&](cu::Recorder& r) {
      return cu::with_pinned(host, [&](cu::Span<int> pinned) {
        must(add(r, 1, pinned));
        return fail(r, pinned);
      });
    });
  };
  const auto overflow = [&](cu::Recorder& r, cu::Span<int> pinned) {
    return cu::copy(r, out, must(pinned.subspan(0, 1)));
  };
  const auto give_up = [](cu::Recorder&, cu::Span<int>) -> cu::Result<void> {
    throw std::runtime_error{"given up"};
  };
  must_fail(run(overflow), cudaErrorInvalidValue, {"copy"});
  CHECK_THROWS_AS(run(give_up), std::runtime_error);
  must(run([](cu::Recorder&, cu::Span<int>) { return cu::Result<void>{}; }));
  CHECK(host == all(3));
}

TEST_CASE_METHOD(Pinning, "a round builds graphs behind with_pinned, and inside it",
                 "[replay][pin][gpu]") {
  const auto steps = [&](cu::Recorder& r, auto& counts) {
    for (int i = 0; i < 20; ++i) must(add(r, 1, counts));
  };
  cu::Replay behind{stream, options};
  cu::Replay inside{stream, options};
  for (int round = 0; round < 8; ++round) {
    must(behind.run([&](cu::Recorder& r) {
      must(cu::with_pinned(host, [&](cu::Span<int> pinned) { return add(r, 1, pinned); }));
      steps(r, out);
    }));
  }
  must(cu::with_pinned(host, [&](cu::Span<int> pinned) {
    for (int round = 0; round < 8; ++round)
      must(inside.run([&](cu::Recorder& r) { steps(r, pinned); }));
  }));
  CHECK(host == all(168));
  CHECK(result(stream) == all(160));
  const bool has_word = options.raw_calls == cu::RawCalls::enqueued;
  CHECK((behind.counters().graphs != 0) == has_word);
  CHECK((inside.counters().graphs != 0) == has_word);
}

// A conditional node needs that.
TEST_CASE_METHOD(Pinning, "a section is captured inside with_pinned too", "[replay][pin][gpu]") {
  const bool uses_span = GENERATE(false, true);
  const cu::StreamRef on = each_stream();
  cu::Replay replay{on, options};
  for (int round = 1; round <= 3; ++round) {
    std::ranges::fill(host, round);
    must(replay.run([&](cu::Recorder& r) {
      must(cu::with_pinned(host, [&](cu::Span<int> pinned) {
        if (!uses_span) must(cu::copy(r, host, out));
        return r.section([&](cudaStream_t given) {
          CHECK(must(cu::StreamRef{given}.is_capturing()) ==
                (options.raw_calls == cu::RawCalls::enqueued));
          if (uses_span) must(cu::copy(cu::StreamRef{given}, pinned, out));
          return add(cu::StreamRef{given}, 10, out);
        });
      }));
      std::ranges::fill(host, -1);
    }));
    CHECK(result(on) == all(round + 10));
  }
}

TEST_CASE_METHOD(Pinning, "a round's buffers last across with_pinned", "[replay][pin][gpu]") {
  const cu::StreamRef on = each_stream();
  cu::Replay replay{on, options};
  for (int round = 1; round <= 6; ++round) {
    must(replay.run([&](cu::Recorder& r) {
      for (int i = 0; i < 3; ++i) {
        auto kept = must(Ints::from(r, all(round)));
        must(cu::launch(r, {1, 1}, lag, 2'000));
        must(cu::copy(r, must(Ints::from(r, all(i))), out));
        r.touching({cu::writes(kept)});
        must(cu::with_pinned(host, [](cu::Span<int>) {}));
        must(add(r, 5, kept));
        must(cu::copy(r, kept, out));
      }
    }));
    CHECK(result(on) == all(round + 5));
  }
}

TEST_CASE_METHOD(Pinning, "with_pinned works while a round's stream is captured",
                 "[replay][pin][gpu]") {
  must(cu::Replay{stream, options}.run([&](cu::Recorder& r) {
    must(cu::copy(r, must(Ints::from(r, all(2))), out));
    auto capture = must(cu::Capture::begin(stream));
    must(cu::with_pinned(host, [](cu::Span<int>) {}));
    must(capture.end());
    return add(r, 1, out);
  }));
  CHECK(result(stream) == all(3));
}

TEST_CASE_METHOD(Pinning, "a Replay with a pure call on the span may outlive with_pinned",
                 "[replay][pin][gpu]") {
  const bool is_around = GENERATE(true, false);
  cu::Replay replay{stream, options};
  const auto steps = [](cu::Recorder& r, cu::Span<int> pinned) {
    for (int i = 0; i < 6; ++i) must(cu::enqueue(r, cu::pure(add_one), pinned));
  };
  for (int batch = 1; batch <= 3; ++batch) {
    if (is_around) {
      must(cu::with_pinned(host, [&](cu::Span<int> pinned) {
        for (int i = 0; i < 8; ++i) must(replay.run([&](cu::Recorder& r) { steps(r, pinned); }));
      }));
    } else {
      for (int i = 0; i < 8; ++i) {
        must(replay.run([&](cu::Recorder& r) {
          return cu::with_pinned(host, [&](cu::Span<int> pinned) { steps(r, pinned); });
        }));
      }
    }
    CHECK(host == all(48 * batch));
  }
}

TEST_CASE_METHOD(Pinning, "the callable of an enqueue may pin, and use the Recorder",
                 "[replay][pin][gpu]") {
  const cu::StreamRef on = each_stream();
  cu::Replay replay{on, options};
  for (int round = 1; round <= 6; ++round) {
    std::ranges::fill(host, round);
    must(replay.run([&](cu::Recorder& r) {
      must(cu::launch(r, {1, 1}, lag, 2'000));
      const auto upload_and_add = [&](cudaStream_t given, int* counts) {
        must(cu::with_pinned(host, [&](cu::Span<int> from) { return cu::copy(r, from, out); }));
        std::ranges::fill(host, -1);
        return cu::check(launch_raw(given, 1, 32, add_to, length, 100, counts));
      };
      return cu::enqueue(r, upload_and_add, out);
    }));
    CHECK(result(on) == all(round + 100));
  }
}

TEST_CASE_METHOD(Stage, "a graph's copy follows memory that is pinned again at its address",
                 "[replay][pin][gpu]") {
  std::vector<int> host = all(0);
  cu::Replay replay{stream, trusting};
  for (int batch = 1; batch <= 3; ++batch) {
    must(cu::with_pinned(host, [&](cu::Span<int>) {
      for (int round = 0; round < 3; ++round) {
        must(replay.run([&](cu::Recorder& r) {
          must(cu::copy(r, host, out));
          for (int i = 0; i < 60; ++i) must(add(r, 1, out));
          return cu::copy(r, out, host);
        }));
      }
      return stream.synchronize();
    }));
    CHECK(host == all(180 * batch));
  }
  CHECK(replay.counters().patched_nodes != 0);
}

TEST_CASE_METHOD(Stage, "a buffer that the body destroys outlasts the notes before it",
                 "[replay][gpu]") {
  const bool is_large = GENERATE(false, true);
  const bool is_behind_pin = GENERATE(false, true);
  std::vector<int> host = all(0);
  auto doomed = must(Ints::uninitialized(stream, is_large ? 10'000'000 : length, memory));
  must(stream.synchronize());
  cu::Replay replay{stream, trusting};
  must(replay.run([&](cu::Recorder& r) {
    if (is_behind_pin) must(cu::with_pinned(host, [](cu::Span<int>) {}));
    must(add(r, 1, out));  // It might read the buffer through a stored pointer.
    const std::size_t splits = replay.counters().splits;
    doomed = {};
    CHECK(replay.counters().splits - splits == (is_large ? 1 : 0));
    if (!is_large) CHECK(memory->live == 1);
  }));
  CHECK(result(stream) == all(1));
  CHECK(drains(*memory));
}

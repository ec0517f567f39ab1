// Replay gives the bits that plain launches give: for functors, and for random bodies.

// links: cublas

#include "support/gate.hpp"
#include "support/kernels.hpp"
#include "support/replay.hpp"
#include "support/testing.hpp"

#include <culvert/graph/conditional.hpp>
#include <culvert/graph/detail/replay/captured_work.hpp>
#include <culvert/graph/replay.hpp>
#include <culvert/interop/cublas.hpp>
#include <culvert/kernel/launch.hpp>
#include <culvert/memory/pin.hpp>
#include <culvert/memory/pool_resource.hpp>
#include <culvert/memory/read_back.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <array>
#include <random>

using namespace testing;

namespace {

/// Like `mix`. Its reads are of the kind that a compiler may move.
struct Mix {
  int salt;

  __device__ void operator()(int n, const int* __restrict__ a, cu::Span<const int> b,
                             int* __restrict__ out) const {
    const int first = __ldg(a);
    const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
    if (i >= n) return;
    out[i] = static_cast<int>(static_cast<unsigned>(out[i]) * 31 + static_cast<unsigned>(a[i]) * 7 +
                              static_cast<unsigned>(b.data()[i]) + static_cast<unsigned>(first) +
                              static_cast<unsigned>(salt));
  }
};

/// Too large for a table.
struct Sum {
  int terms[100];

  __device__ void operator()(int* out) const { atomicAdd(out, terms[threadIdx.x]); }
};

/// Lets its successors start, and writes long after that.
__global__ void write_late(int value, int* out) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  for (const long long start = clock64(); clock64() - start < 400'000;) {
  }
  out[threadIdx.x] = value;
}

__device__ const int* stored;

__global__ void store(const int* from) { stored = from; }
__global__ void read_stored(int* out) { out[threadIdx.x] = stored[threadIdx.x]; }

std::size_t count_of(const std::string& word, const cu::Replay& replay) {
  const std::string dot = must(replay.to_dot());
  std::size_t count = 0;
  for (auto at = dot.find(word); at != std::string::npos; at = dot.find(word, at + 1)) ++count;
  return count;
}

bool has_hopper_code() {
  cudaFuncAttributes attributes{};
  must(cu::check(cudaFuncGetAttributes(&attributes, write_late)));
  return attributes.ptxVersion >= 90;
}

/// One operation of a random body, on spans of one pool of elements.
struct Step {
  enum class Kind : unsigned char {
    mix,
    scale,
    copy,
    fill,
    functor,
    library,
    raw,  // From here on, they order all else.
    declared,
    section,
    event,
    scope,
    direct,
    count
  };
  Kind kind;
  int length;
  std::array<int, 3> offsets;
  int salt;
};

constexpr int pool_size = 4096;

/// The spans of one step are apart, so that a kernel does not race with itself.
void place(Step& step, std::mt19937& random) {
  step.length = 1 + static_cast<int>(random() % 300);
  const auto turn = random();
  for (std::size_t i = 0; i < 3; ++i) {
    step.offsets[(i + turn) % 3] = static_cast<int>(i * 1365 + random() % 1000);
  }
}

/// Two kernels, which move bits without looking at them.
cu::Result<void> rotate(cudaStream_t, cublasHandle_t blas, int n, int* a, int* b, int* c) {
  const auto floats = [](int* values) { return reinterpret_cast<float*>(values); };
  CULVERT_TRY(cu::check(cublasSswap(blas, n, floats(a), 1, floats(b), 1)));
  return cu::check(cublasSswap(blas, n, floats(b), 1, floats(c), 1));
}

struct Rig {
  /// `target` is `recorder`, or the stream if that is null.
  cu::Result<void> perform(const cu::Target& target, cu::Recorder* recorder, const Step& step,
                           cu::Buffer<int>& pool) const {
    const int length = step.length;
    CULVERT_ASSIGN(const auto a, pool.subspan(step.offsets[0], length));
    CULVERT_ASSIGN(const auto b, pool.subspan(step.offsets[1], length));
    CULVERT_ASSIGN(const auto out, pool.subspan(step.offsets[2], length));
    const auto config = cu::LaunchConfig::for_elements(length, 64);
    const auto on = [&](const cu::Target& to) {
      return cu::launch(to, config, testing::mix, length, step.salt, a, b, out);
    };
    using enum Step::Kind;
    switch (step.kind) {
      case scale: return cu::launch(target, config, testing::scale, length, 3, step.salt, a, out);
      case copy: return cu::copy(target, a, out);
      case fill: return cu::fill(target, out, step.salt | 0x10000);
      case functor: return cu::launch(target, config, Mix{step.salt}, length, a, b, out);
      case library:
        return cu::enqueue(target, cu::pure(rotate), must(cu::cublas_handle(resources)), length, a,
                           b, out);
      case declared:
        if (recorder != nullptr) recorder->touching({cu::reads(a), cu::reads(b), cu::writes(out)});
        [[fallthrough]];
      case raw:
        return cu::launch(target, config, testing::mix, length, step.salt, a.data(), b.data(),
                          out.data());
      case section:
        return recorder != nullptr ? recorder->section([&](cudaStream_t to) { return on(to); })
                                   : on(target);
      case event:
        CULVERT_TRY(marker.record(target));
        CULVERT_TRY(side.wait(marker));
        CULVERT_TRY(on(side));
        return stream.wait(side);
      case scope: {
        CULVERT_ASSIGN(const auto open, resources.begin_enqueue({cu::writes(pool)}));
        return rotate(open.native(), must(cu::cublas_handle(resources)), length, a.data(), b.data(),
                      out.data());
      }
      case direct: return on(stream);
      default: return on(target);
    }
  }

  cu::Resources resources = (require_gpu(), must(cu::Resources::create()));
  cu::StreamRef stream = resources.stream();
  cu::Stream side = must(cu::Stream::create());
  cu::Event marker = must(cu::Event::create());
};

}  // namespace

TEST_CASE_METHOD(Rig, "random bodies give the same bits through Replay as through plain launches",
                 "[replay][gpu][no_memcheck]") {
  const auto dependencies = GENERATE(cu::Dependencies::in_order, cu::Dependencies::from_data);
  cu::ReplayCounters total;
  for (unsigned seed = 0; seed < 25; ++seed) {
    CAPTURE(seed, dependencies);
    std::mt19937 random{seed};
    std::vector<int> start(pool_size);
    for (int& value : start) value = static_cast<int>(random());
    auto plain = must(cu::Buffer<int>::from(stream, start));
    auto replayed = must(cu::Buffer<int>::from(stream, start));

    std::array<std::vector<Step>, 2> bodies;
    for (auto& body : bodies) {
      body.resize(1 + random() % (seed == 0 ? 400 : 40));
      for (Step& step : body) {
        const auto kinds = static_cast<unsigned>(
            random() % 3 == 0 && seed % 2 == 0 ? Step::Kind::count : Step::Kind::raw);
        step.kind = seed % 3 == 0 && random() % 2 == 0 ? Step::Kind::functor
                                                       : static_cast<Step::Kind>(random() % kinds);
        place(step, random);
      }
    }
    cu::Replay replay{stream, {.dependencies = dependencies, .raw_calls = cu::RawCalls::enqueued}};
    for (int round = 0; round < 40; ++round) {
      auto& body = bodies[random() % 4 == 0 ? 1 : 0];
      if (random() % 2 == 0) body[random() % body.size()].salt = static_cast<int>(random() % 1000);
      if (random() % 6 == 0) place(body[random() % body.size()], random);
      for (const Step& step : body) must(perform(stream, nullptr, step, plain));
      must(replay.run([&](cu::Recorder& r) -> cu::Result<void> {
        for (const Step& step : body) CULVERT_TRY(perform(r, &r, step, replayed));
        return {};
      }));
    }
    REQUIRE(must(cu::to_vector(stream, replayed)) == must(cu::to_vector(stream, plain)));
    total.splits += replay.counters().splits;
    total.patched += replay.counters().patched;
    total.reused += replay.counters().reused;
  }
  CAPTURE(total);
  CHECK(total.reused > 50);
  CHECK(total.patched > 100);
  CHECK(total.splits > 50);
}

TEST_CASE_METHOD(Rig, "a cuBLAS call in an Enqueue or by enqueue runs where it is written",
                 "[replay][gpu]") {
  auto x = must(cu::Buffer<float>::zeros(stream, 1));
  auto two = must(cu::Buffer<float>::from(stream, std::vector{2.0f}));
  cublasHandle_t blas = must(cu::cublas_handle(resources));
  const auto axpy = [](cudaStream_t, cublasHandle_t handle, int n, float a, const float* from,
                       float* to) { return cu::check(cublasSaxpy(handle, n, &a, from, 1, to, 1)); };
  const float ten = 10;
  cu::Replay replay{resources, trusting};
  for (int round = 0; round < 3; ++round) {
    must(replay.run([&](cu::Recorder& r) {
      must(cu::fill(r, x, 1.0f));
      {
        const auto scope = must(resources.begin_enqueue({cu::writes(x)}));
        must(cu::check(cublasSscal(blas, 1, &ten, x.data(), 1)));
      }
      return cu::enqueue(r, cu::pure(axpy), blas, x.size(), 1.0f, two, x);
    }));
    CHECK(must(cu::read_element(stream, x)) == 12);
  }
  CHECK(replay.counters().captures == 1);
}

TEST_CASE_METHOD(Rig, "the capture of cuBLAS calls is taken apart into its kernels",
                 "[replay][gpu][no_memcheck]") {
  auto x = must(cu::Buffer<int>::zeros(stream, 3));
  cublasHandle_t blas = must(cu::cublas_handle(resources));
  const auto calls = [&] { return rotate(nullptr, blas, 1, x.data(), x.data() + 1, x.data() + 2); };
  auto captured = must(cu::detail::CapturedWork::of(must(cu::capture(stream, calls)),
                                                    {"", cu::Location::current()}));
  captured.take_apart();
  REQUIRE(captured.steps.size() == 2);
  CHECK(captured.steps[0].shape.options == 0);
}

TEST_CASE_METHOD(Rig, "a section with a conditional node is captured in plain rounds too",
                 "[replay][conditional][gpu]") {
  auto x = must(cu::Buffer<int>::zeros(stream, 1));
  const auto section = [&](cudaStream_t on) -> cu::Result<void> {
    CULVERT_ASSIGN(const auto condition, cu::Condition::create(on, {.initial = true}));
    return cu::capture_if(on, condition, [&](const cu::Target& inner) {
      return cu::launch(inner, {1, 1}, add_to, 1, 1, x);
    });
  };
  must_fail(cu::Replay{stream}.run([&](cu::Recorder& r) { return r.section(section); }),
            cudaErrorIllegalState, {"not being captured"});
  cu::Replay replay{stream.native(), trusting};
  const int first_round = GENERATE(0, 1, 5);
  for (int round = 0; round < first_round + 14; ++round) {
    must(replay.run([&](cu::Recorder& r) {
      return round < first_round ? cu::launch(r, {1, 1}, add_to, 1, 0, x) : r.section(section);
    }));
  }
  CHECK(must(cu::read_element(stream, x)) == 14);

  std::array<int, 64> host{};
  must(replay.run([&](cu::Recorder& r) {
    return cu::with_pinned(host, [&](cu::Span<int>) { return r.section(section); });
  }));
  CHECK(must(cu::read_element(stream, x)) == 15);
}

TEST_CASE_METHOD(Rig, "functors wait for a long kernel that lets them start early",
                 "[replay][gpu]") {
  const int functors = GENERATE(1, 10);
  const bool edges = GENERATE(false, true);
  constexpr int n = 32;
  std::array<cu::Buffer<int>, 4> buffers;
  for (auto& buffer : buffers) buffer = must(cu::Buffer<int>::zeros(stream, n));
  const auto body = [&](const cu::Target& on, int round, std::size_t first) {
    must(cu::launch(on, {1, n}, write_late, round, buffers[first]));
    for (int i = 0; i < functors; ++i) {
      const auto& in = buffers[first + static_cast<std::size_t>(i % 2)];
      auto& out = buffers[first + static_cast<std::size_t>(1 - i % 2)];
      must(cu::launch(on, {1, n}, Mix{round + i}, n, in, in, out));
    }
    must(cu::launch(on, {1, n}, add_to, n, 1, buffers[first + 1]));
  };
  cu::Replay replay{stream, {.programmatic_edges = edges, .raw_calls = cu::RawCalls::enqueued}};
  for (int round = 1; round <= 20; ++round) {
    body(stream, round, 0);
    must(replay.run([&](cu::Recorder& r) { body(r, round, 2); }));
  }
  CHECK(must(cu::to_vector(stream, buffers[3])) == must(cu::to_vector(stream, buffers[1])));
  // None leads to the last kernel, which is not Culvert's.
  const auto expected = static_cast<std::size_t>(edges && has_hopper_code() ? functors : 0);
  CHECK(count_of("programmatic", replay) == expected);
}

TEST_CASE_METHOD(Rig, "no multiprocessor reads the table of an earlier round",
                 "[replay][gpu][no_memcheck]") {
  constexpr int blocks = 256;
  constexpr int n = blocks * 32;
  std::array<cu::Buffer<int>, 4> buffers;
  for (auto& buffer : buffers) buffer = must(cu::Buffer<int>::zeros(stream, n));
  const auto body = [&](const cu::Target& on, int round, std::size_t first) {
    for (std::size_t i = 0; i < 10; ++i) {
      const auto& in = buffers[first + i % 2];
      // Most multiprocessors take no part in the first kernels.
      must(cu::launch(on, {i < 5 ? 1 : blocks, 32}, Mix{round}, n, in, in,
                      buffers[first + 1 - i % 2]));
    }
  };
  cu::Replay replay{stream, trusting};
  for (int round = 0; round < 1000; ++round) body(stream, round, 0);
  for (int round = 0; round < 1000; ++round)
    must(replay.run([&](cu::Recorder& r) { body(r, round, 2); }));
  CHECK(must(cu::to_vector(stream, buffers[2])) == must(cu::to_vector(stream, buffers[0])));
}

TEST_CASE_METHOD(Rig, "the changing arguments of functors take one patch for each part of a table",
                 "[replay][gpu][gate][no_memcheck]") {
  const std::size_t functors = GENERATE(50U, 1000U);
  constexpr int n = 64;
  std::array<cu::Buffer<int>, 4> buffers;
  for (auto& buffer : buffers) buffer = must(cu::Buffer<int>::zeros(stream, n));
  const auto body = [&](const cu::Target& on, int round, std::size_t first) {
    for (std::size_t i = 0; i < functors; ++i) {
      const auto& in = buffers[first + i % 2];
      const int blocks = i == 3 && round == 4 ? 1 : 2;
      must(cu::launch(on, {blocks, 32}, Mix{round}, n, in, in, buffers[first + 1 - i % 2]));
    }
    Sum sum{};
    sum.terms[99] = round;
    must(cu::launch(on, {1, 100}, sum, buffers[first]));
  };
  for (int round = 1; round <= 5; ++round) body(stream, round, 0);
  {
    cu::Replay replay{stream, trusting};
    must(replay.run([&](cu::Recorder& r) { body(r, 1, 2); }));
    // Building the graph loads no kernel, and the table outlives the Replay.
    Gate gate{stream};
    for (int round = 2; round <= (functors == 50 ? 5 : 2); ++round)
      must(replay.run([&](cu::Recorder& r) { body(r, round, 2); }));
    if (functors != 50) {
      gate.open();  // The stream's queue would fill up.
      for (int round = 3; round <= 5; ++round)
        must(replay.run([&](cu::Recorder& r) { body(r, round, 2); }));
    }
    // Seven words for each functor. The large one is patched in each round, and the grid twice.
    if (has_hopper_code())
      CHECK(replay.counters().patched_nodes == 3 * ((7 * functors + 499) / 500 + 1) + 2);
    replay = cu::Replay{stream, trusting};
    must(cu::fill(side, must(cu::Buffer<int>::zeros(side, 1000)), -1));
  }
  CHECK(must(cu::to_vector(stream, buffers[2])) == must(cu::to_vector(stream, buffers[0])));
}

TEST_CASE("a noted kernel reads a buffer through a stored pointer before the body destroys it",
          "[replay][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto side = must(cu::Stream::create());
  const auto uncached = must(cu::PoolResource::create({.keep_limit = 0}));
  const std::size_t size = GENERATE(32U, 10'000'000U);
  const bool pins = GENERATE(false, true);
  std::vector<int> host(32);
  auto out = must(cu::Buffer<int>::zeros(stream, 32));
  cu::Replay replay{stream, trusting};
  for (int round = 1; round <= 6; ++round) {
    auto source = must(cu::Buffer<int>::filled(stream, size, round, uncached));
    must(cu::launch(stream, {1, 1}, store, source));
    must(stream.synchronize());
    must(replay.run([&](cu::Recorder& r) {
      if (pins) {
        must(cu::launch(r, {1, 1}, store, source));
        must(cu::with_pinned(host, [](cu::Span<int>) {}));
      }
      must(cu::launch(r, {1, 32}, read_stored, out));
      source = {};
      const auto successor = must(cu::Buffer<int>::filled(side, size, -1, uncached));
      return side.synchronize();
    }));
    CHECK(must(cu::to_vector(stream, out)) == std::vector<int>(32, round));
  }
}

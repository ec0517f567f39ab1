// The library handles of a Resources follow the target of the call that is given them.

// links: cublas cusolver cusparse curand

#include "support/gate.hpp"
#include "support/lifetimes.hpp"
#include "support/replay.hpp"

#include <culvert/culvert.hpp>
#include <culvert/graph/graph_builder.hpp>
#include <culvert/interop/cublas.hpp>
#include <culvert/interop/curand.hpp>
#include <culvert/interop/cusolver.hpp>
#include <culvert/interop/cusparse.hpp>
#include <culvert/stream/partition.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <functional>
#include <set>

using namespace testing;

namespace {

using Status = cu::Result<void>;
using Floats = cu::Buffer<float>;

constexpr auto philox = CURAND_RNG_PSEUDO_PHILOX4_32_10;

/// Logs `*value` in each of `log.size()` turns of a loop.
__global__ void log_turn(const float* value, cu::Span<float> log, unsigned* turn,
                         cu::Condition go_on) {
  log[*turn] = *value;
  go_on.set(++*turn < log.size());
}

Status triple(cudaStream_t /*stream*/, cublasHandle_t blas, float* value) {
  const float factor = 3;
  return cu::check(cublasSscal(blas, 1, &factor, value, 1));
}

Status draw(cudaStream_t /*stream*/, curandGenerator_t generator, cu::Span<float> numbers) {
  return cu::check(curandGenerateUniform(generator, numbers.data(), numbers.size()));
}

template <class Handle, class Get>
cudaStream_t stream_of(Handle handle, Get get) {
  cudaStream_t bound = nullptr;
  must(cu::check(get(handle, &bound)));
  return bound;
}

struct Rig {
  /// The first element of `x` after each of four turns of `body`, in a loop on the GPU.
  template <class Body>
  std::vector<float> log_of_loop(Body body) {
    auto log = must(Floats::zeros(resources, 4));
    auto turn = must(cu::Buffer<unsigned>::zeros(resources, 1));
    const auto graph = must(cu::capture(resources, [&] {
      const auto go_on = must(cu::Condition::create(resources, {.initial = true}));
      return cu::capture_while(resources, go_on, [&](const cu::StreamRef& inside) {
        must(body(inside));
        return cu::launch(inside, {1, 1}, log_turn, x, log, turn, go_on);
      });
    }));
    must(must(graph.instantiate()).launch(resources));
    return must(cu::to_vector(resources, log));
  }

  cu::Resources resources = (require_gpu(), must(cu::Resources::create()));
  Floats x = must(Floats::from(resources, std::vector<float>(4096, 1.0f)));
};

/// A product so long and thin that cuBLAS splits it, and keeps the parts in its workspace.
struct ThinProduct {
  static constexpr int side = 32;
  static constexpr int length = 1 << 15;

  ThinProduct(const cu::Resources& resources, float element)
      : in(must(Floats::from(resources, std::vector<float>(side * length, element)))),
        out(must(Floats::zeros(resources, side * side))),
        expected(side * side, element * element * length) {}

  static Status call(cudaStream_t /*stream*/, cublasHandle_t blas, const float* a, float* c) {
    const float one = 1;
    const float zero = 0;
    return cu::check(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_T, side, side, length, &one, a, side,
                                 a, side, &zero, c, side));
  }

  Floats in;
  Floats out;
  std::vector<float> expected;
};

}  // namespace

TEST_CASE_METHOD(Rig, "a handle is on the target during a call, and back afterwards",
                 "[handles][gpu]") {
  struct Handles {
    cublasHandle_t blas;
    cusolverDnHandle_t solver;
    cusparseHandle_t sparse;

    [[nodiscard]] bool are_on(cudaStream_t stream) const {
      return stream_of(blas, cublasGetStream) == stream &&
             stream_of(solver, cusolverDnGetStream) == stream &&
             stream_of(sparse, cusparseGetStream) == stream;
    }
  };
  const Handles all{must(cu::cublas_handle(resources)), must(cu::cusolver_dense_handle(resources)),
                    must(cu::cusparse_handle(resources))};
  const auto other = must(cu::Stream::create());
  int followed = 0;
  const auto as_arguments = [&](cudaStream_t on, cublasHandle_t, cusolverDnHandle_t,
                                cusparseHandle_t) { followed += all.are_on(on) ? 1 : 0; };
  const auto in_a_struct = [&](cudaStream_t on, Handles given) {
    followed += given.are_on(on) ? 1 : 0;
  };
  const auto as_captures = [&followed, all](cudaStream_t on) {
    followed += all.are_on(on) ? 1 : 0;
    return cu::check(cudaErrorNotReady);
  };
  must(cu::enqueue(other, as_arguments, all.blas, all.solver, all.sparse));
  must(cu::enqueue(other, in_a_struct, all));
  must_fail(cu::enqueue(other, as_captures), cudaErrorNotReady);
  CHECK(followed == 3);
  CHECK(all.are_on(resources.stream().native()));
}

TEST_CASE_METHOD(Rig,
                 "a bare call on any of the handles fails a late round that holds its notes back",
                 "[handles][gpu]") {
  cublasHandle_t blas = must(cu::cublas_handle(resources));
  cusolverDnHandle_t solver = must(cu::cusolver_dense_handle(resources));
  cusparseHandle_t sparse = must(cu::cusparse_handle(resources));
  curandGenerator_t generator = must(cu::curand_generator(resources));
  ThinProduct product{resources, 1};
  auto ints = must(cu::Buffer<int>::zeros(resources, 8));
  const std::function<Status()> calls[] = {
      [&] { return ThinProduct::call(nullptr, blas, product.in.data(), product.out.data()); },
      [&] { return cu::check(curandGenerateUniform(generator, x.data(), x.size())); },
      [&] {
        return cu::check(cusolverDnSpotrf(solver, CUBLAS_FILL_MODE_LOWER, 1, x.data(), 1,
                                          product.in.data(), 1 << 15, ints.data()));
      },
      [&] {
        return cu::check(cusparseXcoo2csr(sparse, ints.data() + 1, 1, 1, ints.data() + 4,
                                          CUSPARSE_INDEX_BASE_ZERO));
      }};
  for (const auto& call : calls) {
    CAPTURE(&call - calls);
    must(call());
    cu::Replay replay{resources, trusting};
    for (int round = 0; round < 20; ++round) {
      must(resources.sync_stream());
      must(replay.run([&](cu::Recorder& r) { return cu::fill(r, x, 1.0f); }));
    }
    must_fail(replay.run([&](cu::Recorder& r) {
      must(cu::fill(r, x, 1.0f));
      return call();
    }),
              cudaErrorIllegalState, {"through enqueue"});
  }
}

TEST_CASE_METHOD(Rig, "a cuBLAS call runs in each turn of a loop on the GPU",
                 "[handles][conditional][gpu]") {
  cublasHandle_t blas = must(cu::cublas_handle(resources));
  const auto body = [&](const cu::StreamRef& on) { return cu::enqueue(on, triple, blas, x); };
  CHECK(log_of_loop(body) == std::vector<float>{3, 9, 27, 81});
}

TEST_CASE_METHOD(Rig, "a generator gives new numbers in each turn of a loop on the GPU",
                 "[handles][conditional][gpu]") {
  curandGenerator_t generator = must(cu::curand_generator(resources));
  const auto body = [&](const cu::StreamRef& on) { return cu::enqueue(on, draw, generator, x); };
  const std::vector<float> log = log_of_loop(body);
  CHECK(std::set<float>(log.begin(), log.end()).size() == 4);
}

TEST_CASE_METHOD(Rig, "a handle follows a Replay on another stream", "[handles][gpu]") {
  cublasHandle_t blas = must(cu::cublas_handle(resources));
  const auto other = must(cu::Stream::create());
  cu::Replay replay{other, trusting};
  for (int round = 1; round <= 14; ++round) {
    must(replay.run([&](cu::Recorder& r) {
      must(cu::fill(r, x, static_cast<float>(round)));
      must(cu::enqueue(r, cu::pure(triple), blas, x));
      must(cu::enqueue(r, triple, blas, x));
    }));
    REQUIRE(must(cu::read_element(other, x)) == static_cast<float>(9 * round));
  }
  CHECK(replay.counters().captures == 1);
}

TEST_CASE_METHOD(Rig, "products that overlap have workspaces of their own", "[handles][gpu]") {
  enum class Way {
    workers,
    branches,
    nodes,
    graphs,
    graphs_by_scopes,
    graphs_by_bare_calls,
    raw_graphs
  };
  const Way way = GENERATE(Way::workers, Way::branches, Way::nodes, Way::graphs,
                           Way::graphs_by_scopes, Way::graphs_by_bare_calls, Way::raw_graphs);
  CAPTURE(static_cast<int>(way));
  cublasHandle_t blas = must(cu::cublas_handle(resources));
  ThinProduct products[] = {{resources, 1}, {resources, 2}};
  const auto multiply = [&](const cu::Target& on, std::size_t which) -> Status {
    ThinProduct& it = products[which];
    if (way == Way::graphs_by_bare_calls || way == Way::raw_graphs)
      return ThinProduct::call(nullptr, blas, it.in.data(), it.out.data());
    if (way != Way::graphs_by_scopes)
      return cu::enqueue(on, ThinProduct::call, blas, it.in, it.out);
    const auto scope = must(resources.begin_enqueue({cu::reads(it.in), cu::writes(it.out)}));
    return ThinProduct::call(nullptr, blas, it.in.data(), it.out.data());
  };
  const auto on_workers = [&] {
    auto workers = must(resources.fork(2));
    for (std::size_t i = 0; i < 2; ++i) must(multiply(workers[i], i));
    return workers.join();
  };
  must(multiply(resources, 0));

  std::vector<cu::GraphExec> execs;
  if (way == Way::branches) {
    execs.push_back(must(must(cu::capture(resources, on_workers)).instantiate()));
  } else if (way == Way::nodes) {
    auto builder = must(cu::GraphBuilder::create());
    for (std::size_t i = 0; i < 2; ++i)
      must(builder.add({}, [&](const cu::StreamRef& on) { return multiply(on, i); }));
    execs.push_back(must(must(builder.finish()).instantiate()));
  } else if (way == Way::raw_graphs) {
    for (std::size_t i = 0; i < 2; ++i) {
      RawCapture capture{resources.stream().native()};
      must(multiply(resources, i));
      execs.push_back(must(cu::GraphExec::adopt(capture.instantiate())));
    }
  } else if (way != Way::workers) {
    for (std::size_t i = 0; i < 2; ++i) {
      const auto graph = must(cu::capture(resources, [&] { return multiply(resources, i); }));
      execs.push_back(must(graph.instantiate()));
    }
  }
  for (int round = 0; round < 20; ++round) {
    for (ThinProduct& it : products) must(cu::fill(resources, it.out, 0.0f));
    if (way == Way::workers) must(on_workers());
    auto workers = must(resources.fork(2));
    for (std::size_t i = 0; i < execs.size(); ++i) must(execs[i].launch(workers[i]));
    must(workers.join());
    for (const ThinProduct& it : products)
      REQUIRE((must(cu::to_vector(resources, it.out)) == it.expected));
  }
}

TEST_CASE_METHOD(Rig, "a handle is refused on a partition that is not its own", "[handles][gpu]") {
  cublasHandle_t blas = must(cu::cublas_handle(resources));
  const auto part = must(cu::Stream::create({.device = must(cu::Partition::split({8}))[0]}));
  must_fail(cu::enqueue(part, triple, blas, x), cudaErrorInvalidDevice, {"partition", "Resources"});
  must(part.synchronize());
  CHECK(must(cu::read_element(resources, x)) == 1);
}

TEST_CASE_METHOD(Rig, "a generator's calls on two streams keep their order",
                 "[handles][gpu][gate][no_memcheck]") {
  auto y = must(Floats::zeros(resources, x.size()));
  curandGenerator_t generator = must(cu::curand_generator(resources));
  must(cu::seed_curand(resources, 5));
  must(cu::enqueue(resources, draw, generator, x));
  must(cu::enqueue(resources, draw, generator, y));
  const std::vector<float> first = must(cu::to_vector(resources, x));
  const std::vector<float> second = must(cu::to_vector(resources, y));

  must(cu::seed_curand(resources, 5));
  auto workers = must(resources.fork(2));
  Gate gate{workers[0]};
  must(cu::enqueue(workers[0], draw, generator, y));
  must(cu::enqueue(workers[1], draw, generator, x));
  CHECK_FALSE(workers[1].progress().is_done());
  gate.open();
  must(workers.join());
  CHECK((must(cu::to_vector(resources, y)) == first));
  CHECK((must(cu::to_vector(resources, x)) == second));
}

TEST_CASE_METHOD(Rig, "a seed reaches the generators that exist, and those made later",
                 "[handles][gpu]") {
  const auto drawn = [&](const cu::Resources& from) {
    must(cu::enqueue(resources, draw, must(cu::curand_generator<philox>(from)), x));
    return must(cu::to_vector(resources, x));
  };
  const std::vector<float> unseeded = drawn(resources);
  must(cu::seed_curand(resources, 7));
  const std::vector<float> seeded = drawn(resources);
  CHECK((seeded != unseeded));

  const auto later = must(cu::Resources::create());
  must(cu::seed_curand(later, 7));
  CHECK((drawn(later) == seeded));
}

TEST_CASE_METHOD(Rig, "a generator that counts on the host is refused in a graph, not in a Replay",
                 "[handles][gpu]") {
  curandGenerator_t generator = must(cu::curand_generator<philox>(resources));
  must_fail(cu::capture(resources, [&] { return cu::enqueue(resources, draw, generator, x); }),
            cudaErrorStreamCaptureUnsupported, {"repeat the numbers"});
  must_fail(
      cu::capture(resources, [&] { static_cast<void>(cu::curand_generator<philox>(resources)); }),
      cudaErrorStreamCaptureUnsupported, {"repeat the numbers"});

  std::set<float> numbers;
  cu::Replay replay{resources, trusting};
  for (int round = 0; round < 6; ++round) {
    must(replay.run([&](cu::Recorder& r) { return cu::enqueue(r, cu::pure(draw), generator, x); }));
    numbers.insert(must(cu::read_element(resources, x)));
  }
  CHECK(numbers.size() == 6);
}

#include "support/counting_resource.hpp"
#include "support/footprint.hpp"
#include "support/fresh_thread.hpp"
#include "support/gate.hpp"
#include "support/replay.hpp"
#include "support/testing.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/graph/replay.hpp>
#include <culvert/interop/cublas.hpp>
#include <culvert/kernel/enqueue.hpp>
#include <culvert/memory/read_back.hpp>

#include <future>

using namespace testing;

namespace {

constexpr int n = 256;
constexpr std::size_t cells = std::size_t{n} * n;

/// c += a * a, where `a` is all ones: each step adds `n` to every element.
struct Product {
  explicit Product(const cu::StreamRef& stream)
      : a(must(cu::Buffer<float>::from(stream, std::vector<float>(cells, 1.0f)))),
        c(must(cu::Buffer<float>::zeros(stream, cells))) {}

  cu::Result<void> call(cublasHandle_t handle, float factor = 1) {
    const float one = 1;
    return cu::check(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &factor, a.data(), n,
                                 a.data(), n, &one, c.data(), n),
                     "cublasSgemm");
  }
  cu::Result<void> step(const cu::Resources& resources) {
    CULVERT_ASSIGN(cublasHandle_t handle, cu::cublas_handle(resources));
    CULVERT_ASSIGN(const auto scope, resources.begin_enqueue({cu::reads(a), cu::writes(c)}));
    return call(handle);
  }
  [[nodiscard]] bool has_taken(int steps, const cu::StreamRef& stream) const {
    return must(cu::to_vector(stream, c)) == std::vector(cells, static_cast<float>(steps * n));
  }

  cu::Buffer<float> a;
  cu::Buffer<float> c;
};

}  // namespace

TEST_CASE("a cuBLAS status becomes an error that names it", "[cublas]") {
  must(cu::check(CUBLAS_STATUS_SUCCESS));
  must_fail(cu::check(CUBLAS_STATUS_ALLOC_FAILED), cudaErrorMemoryAllocation, {"ALLOC_FAILED"});
  must_fail(cu::check(CUBLAS_STATUS_INVALID_VALUE, "cublasSgemm"), cudaErrorInvalidValue,
            {"cublasSgemm failed", "CUBLAS_STATUS_INVALID_VALUE", "cublas_test.cpp"});
  must_fail(cu::cublas_handle(cu::Resources{}), cudaErrorInvalidResourceHandle,
            {"empty", "cublas_test.cpp"});
}

TEST_CASE("the cuBLAS handle is made once, and works on the stream", "[cublas][gpu]") {
  require_gpu();
  const auto resources = must(cu::Resources::create());
  cublasHandle_t handle = must(cu::cublas_handle(resources));
  CHECK(must(cu::cublas_handle(resources)) == handle);
  cudaStream_t bound = nullptr;
  must(cu::check(cublasGetStream(handle, &bound)));
  CHECK(bound == resources.stream().native());

  Product product{resources.stream()};
  must(product.step(resources));
  CHECK(product.has_taken(1, resources.stream()));
}

TEST_CASE("cuBLAS calls in a capture make no allocation nodes", "[cublas][gpu]") {
  require_gpu();
  const auto resources = must(cu::Resources::create());
  Product product{resources.stream()};
  auto dot = must(cu::Buffer<float>::zeros(resources, 1));
  const auto graph = must(cu::capture(resources, [&] {
    must(product.step(resources));  // Makes the handle, too.
    cublasHandle_t handle = must(cu::cublas_handle(resources));
    // A reduction always needs scratch memory.
    must(cu::check(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE)));
    must(
        cu::check(cublasSdot(handle, n * n, product.a.data(), 1, product.a.data(), 1, dot.data())));
  }));
  for (const cu::GraphNode& node : must(graph.nodes())) {
    CHECK(node.type != cudaGraphNodeTypeMemAlloc);
  }
  const auto exec = must(graph.instantiate());
  must(exec.launch(resources));
  must(exec.launch(resources));
  CHECK(product.has_taken(2, resources.stream()));
  CHECK(must(cu::to_vector(resources, dot)) == std::vector<float>{cells});
}

TEST_CASE("a graph keeps the cuBLAS handle and workspace after Resources", "[cublas][gpu]") {
  require_gpu();
  const auto memory = counting();
  const auto stream = must(cu::Stream::create());
  auto resources = must(cu::Resources::create({.workspace = {.large_upstream = memory}}));
  Product product{stream};
  must(stream.synchronize());
  cublasHandle_t handle = must(cu::cublas_handle(resources));
  {
    // Nothing is declared here: the capture of the stream is enough.
    const auto exec =
        must(must(cu::capture(resources, [&] { return product.call(handle); })).instantiate());
    resources = {};
    must(cu::collect());
    REQUIRE(memory->live == 2);  // The handle's workspace, and the graph's own.
    must(exec.launch(stream));
    CHECK(product.has_taken(1, stream));
  }
  must(cu::collect());
  CHECK(memory->live == 0);
}

TEST_CASE("Resources with a cuBLAS handle may end inside a capture", "[cublas][gpu]") {
  require_gpu();
  auto resources = must(cu::Resources::create());
  must(cu::cublas_handle(resources));
  const auto stream = must(cu::Stream::create());
  auto x = must(cu::Buffer<int>::zeros(stream, 8));
  const auto graph = must(cu::capture(stream, [&] {
    resources = {};
    return cu::fill(stream, x, 1);
  }));
  CHECK(must(graph.nodes()).size() == 1);
}

TEST_CASE("cuBLAS works in a section of a Replay on the resources' stream", "[cublas][gpu]") {
  require_gpu();
  const auto resources = must(cu::Resources::create());
  Product product{resources.stream()};
  cu::Replay replay{resources.stream(), trusting};
  for (int round = 1; round <= 5; ++round) {
    must(replay.run([&](cu::Recorder& recorder) -> cu::Result<void> {
      CULVERT_ASSIGN(cublasHandle_t handle, cu::cublas_handle(resources));
      CULVERT_ASSIGN(auto scratch, cu::cublas_workspace(resources));
      return recorder.touching({cu::reads(product.a), cu::writes(product.c), cu::writes(scratch)})
          .section([&](cudaStream_t) { return product.call(handle, static_cast<float>(round)); });
    }));
  }
  CHECK(product.has_taken(1 + 2 + 3 + 4 + 5, resources.stream()));
}

TEST_CASE("a thread that has no context captures its first product", "[cublas][gpu]") {
  require_gpu();
  constexpr int m = 32;
  constexpr int k = 1 << 17;
  float corner = 0;
  on_fresh_thread([&]() -> cu::Result<void> {
    CULVERT_ASSIGN(const auto resources, cu::Resources::create());
    CULVERT_ASSIGN(const auto a, cu::Buffer<float>::from(
                                     resources, std::vector<float>(std::size_t{m} * k, 1.0f)));
    CULVERT_ASSIGN(auto c, cu::Buffer<float>::zeros(resources, m * m));
    CULVERT_ASSIGN(cublasHandle_t handle, cu::cublas_handle(resources));
    const auto product = [&]() -> cu::Result<void> {
      const float one = 1;
      CULVERT_ASSIGN(const auto scope, resources.begin_enqueue({cu::reads(a), cu::writes(c)}));
      return cu::check(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_T, m, m, k, &one, a.data(), m,
                                   a.data(), m, &one, c.data(), m));
    };
    CULVERT_ASSIGN(const auto graph, cu::capture(resources.stream(), product));
    CULVERT_ASSIGN(const auto exec, graph.instantiate());
    CULVERT_TRY(exec.launch(resources));
    CULVERT_ASSIGN(corner, cu::read_element(resources, c));
    return {};
  });
  CHECK(corner == k);
}

TEST_CASE("cuBLAS handles do not pile up beside threads that capture without pause",
          "[cublas][footprint][whole_gpu][threads][gpu][no_memcheck]") {
  require_gpu();
  std::atomic<bool> done{false};
  const auto churn = [&]() -> cu::Result<void> {
    CULVERT_ASSIGN(const auto own, cu::Stream::create());
    CULVERT_ASSIGN(auto values, cu::Buffer<int>::zeros(own, n));
    while (!done) {
      const auto body = [&] { return cu::fill(own, values, 1); };
      CULVERT_ASSIGN(const auto graph, cu::capture(own, body, cu::CaptureMode::this_thread));
      CULVERT_TRY(graph.instantiate());
    }
    return {};
  };
  // How many MiB more the device holds at the peak, while `count` handles come and go.
  const auto growth_over = [](int count) -> cu::Result<std::size_t> {
    const std::size_t before = device_mebibytes();
    std::size_t peak = before;
    for (int i = 0; i < count; ++i) {
      CULVERT_ASSIGN(const auto resources, cu::Resources::create());
      CULVERT_TRY(cu::cublas_handle(resources));
      peak = std::max(peak, device_mebibytes());
    }
    return peak - before;
  };
  must(growth_over(1));
  std::vector<std::future<cu::Result<void>>> team(4);
  for (auto& member : team) member = std::async(std::launch::async, churn);
  const auto growth = growth_over(100);
  done = true;
  for (auto& member : team) must(member.get());
  CHECK(must(growth) <= 2048);
}

TEST_CASE("a batched product keeps the matrices of its tables",
          "[cublas][gpu][gate][no_memcheck]") {
  require_gpu();
  using Floats = cu::Buffer<float>;
  const auto resources = must(cu::Resources::create());
  cublasHandle_t blas = must(cu::cublas_handle(resources));
  const auto other = must(cu::Stream::create());
  auto in = must(Floats::filled(other, 16, 2.0f));
  auto out = must(Floats::zeros(resources, 16));
  auto factors = must(cu::Buffer<float*>::from(resources, {in.data()}));
  auto results = must(cu::Buffer<float*>::from(resources, {out.data()}));
  const auto square = [](cudaStream_t, cublasHandle_t handle, const float* const* a,
                         float* const* c) {
    const float one = 1;
    const float zero = 0;
    return cu::check(cublasSgemmBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, 4, 4, &one, a, 4, a, 4,
                                        &zero, c, 4, 1));
  };
  must(cu::enqueue(resources, square, blas, factors, results));
  must(cu::fill(resources, out, 0.0f));

  Gate gate{resources};
  must(cu::enqueue(resources, square, blas, factors, results));
  in = {};
  factors = {};
  const auto next = must(Floats::filled(other, 16, 9.0f));
  must(other.synchronize());
  gate.open();
  CHECK(must(cu::to_vector(resources, out)) == std::vector<float>(16, 16.0f));
}

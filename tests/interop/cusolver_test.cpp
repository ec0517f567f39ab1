#include "support/testing.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/interop/cusolver.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>

#include <cmath>

using namespace testing;

TEST_CASE("a cuSOLVER status becomes an error that names it", "[cusolver]") {
  must(cu::check(CUSOLVER_STATUS_SUCCESS));
  must_fail(cu::check(CUSOLVER_STATUS_ALLOC_FAILED), cudaErrorMemoryAllocation, {"ALLOC_FAILED"});
  must_fail(cu::check(CUSOLVER_STATUS_INVALID_VALUE, "potrf"), cudaErrorInvalidValue,
            {"potrf failed", "CUSOLVER_STATUS_INVALID_VALUE", "cusolver_test.cpp"});
  must_fail(cu::check(CUSOLVER_STATUS_IRS_OUT_OF_RANGE), cudaErrorUnknown, {"cusolverStatus_t 22"});
}

TEST_CASE("the cuSOLVER handle factors a matrix on the stream", "[cusolver][gpu]") {
  require_gpu();
  const auto resources = must(cu::Resources::create());
  cusolverDnHandle_t handle = must(cu::cusolver_dense_handle(resources));
  cudaStream_t bound = nullptr;
  must(cu::check(cusolverDnGetStream(handle, &bound)));
  CHECK(bound == resources.stream().native());

  auto a = must(cu::Buffer<float>::from(resources, {4.0f, 2.0f, 2.0f, 10.0f}));
  auto info = must(cu::Buffer<int>::from(resources, {-1}));
  constexpr auto lower = CUBLAS_FILL_MODE_LOWER;
  int size = 0;
  must(cu::check(cusolverDnSpotrf_bufferSize(handle, lower, 2, a.data(), 2, &size)));
  {
    auto scratch = must(cu::Buffer<float>::uninitialized(resources, size, resources.workspace()));
    const auto scope =
        must(resources.begin_enqueue({cu::writes(a), cu::writes(scratch), cu::writes(info)}));
    must(cu::check(
        cusolverDnSpotrf(handle, lower, 2, a.data(), 2, scratch.data(), size, info.data())));
  }
  CHECK(must(cu::to_vector(resources, info)) == std::vector{0});
  const std::vector<float> factor = must(cu::to_vector(resources, a));
  CHECK(std::abs(factor[0] - 2) + std::abs(factor[1] - 1) + std::abs(factor[3] - 3) < 1e-5f);
}

TEST_CASE("making the cuSOLVER handle leaves a capture valid and empty", "[cusolver][gpu]") {
  require_gpu();
  const auto resources = must(cu::Resources::create());
  const auto graph =
      must(cu::capture(resources, [&] { must(cu::cusolver_dense_handle(resources)); }));
  CHECK(must(graph.nodes()).empty());
}

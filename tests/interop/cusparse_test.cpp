#include "support/testing.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/interop/cusparse.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>

using namespace testing;

TEST_CASE("a cuSPARSE status becomes an error that names it", "[cusparse]") {
  must(cu::check(CUSPARSE_STATUS_SUCCESS));
  must_fail(cu::check(CUSPARSE_STATUS_ALLOC_FAILED), cudaErrorMemoryAllocation, {"ALLOC_FAILED"});
  must_fail(cu::check(CUSPARSE_STATUS_NOT_SUPPORTED, "SpMV"), cudaErrorNotSupported,
            {"SpMV failed", "CUSPARSE_STATUS_NOT_SUPPORTED", "cusparse_test.cpp"});
}

TEST_CASE("the cuSPARSE handle compresses row indices on the stream", "[cusparse][gpu]") {
  require_gpu();
  const auto resources = must(cu::Resources::create());
  cusparseHandle_t handle = must(cu::cusparse_handle(resources));
  cudaStream_t bound = nullptr;
  must(cu::check(cusparseGetStream(handle, &bound)));
  CHECK(bound == resources.stream().native());

  const auto rows = must(cu::Buffer<int>::from(resources, {0, 0, 2, 2, 2}));
  auto offsets = must(cu::Buffer<int>::zeros(resources, 4));
  {
    const auto scope = must(resources.begin_enqueue({cu::reads(rows), cu::writes(offsets)}));
    must(cu::check(
        cusparseXcoo2csr(handle, rows.data(), 5, 3, offsets.data(), CUSPARSE_INDEX_BASE_ZERO)));
  }
  CHECK(must(cu::to_vector(resources, offsets)) == std::vector{0, 2, 2, 5});
}

TEST_CASE("making the cuSPARSE handle leaves a capture valid and empty", "[cusparse][gpu]") {
  require_gpu();
  const auto resources = must(cu::Resources::create());
  const auto graph = must(cu::capture(resources, [&] { must(cu::cusparse_handle(resources)); }));
  CHECK(must(graph.nodes()).empty());
}

#include "support/kernels.hpp"
#include "support/testing.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>

#include <cooperative_groups.h>

#include <thread>

using namespace testing;

namespace {

using cu::LaunchConfig;
using Ints = std::vector<int>;

__global__ void count_visits(unsigned width, unsigned height, unsigned depth, int* visits) {
  const unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
  const unsigned z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x < width && y < height && z < depth) atomicAdd(&visits[(z * height + y) * width + x], 1);
}

/// Each instance has a shared memory limit of its own.
template <int Instance>
__global__ void through_shared(int last, int* out) {
  extern __shared__ volatile int shared[];
  shared[last] = last;
  *out = shared[last];
}

__global__ void sum_over_grid(int* arrived, int* seen) {
  atomicAdd(arrived, 1);
  cooperative_groups::this_grid().sync();
  seen[blockIdx.x] = *static_cast<volatile int*>(arrived);
}

__global__ void report_cluster(int* out) {
  *out = 0;
#if __CUDA_ARCH__ >= 900
  *out = static_cast<int>(cooperative_groups::this_cluster().num_blocks());
#endif
}

__global__ void
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
__cluster_dims__(2, 1, 1)
#endif
    in_pairs(int* out) {
  *out = 2;
}

__global__ void double_after_previous(int* value) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  *value *= 2;
}

__global__ void __launch_bounds__(128) bounded() {}

/// Keeps a hundred values live at once.
__global__ void __maxnreg__(200) register_hungry(volatile float* data) {
  float held[100];
#pragma unroll
  for (int i = 0; i < 100; ++i) held[i] = data[i];
#pragma unroll
  for (int i = 0; i < 100; ++i) data[i] = held[99 - i];
}

template <class Kernel>
cudaFuncAttributes attributes_of(Kernel kernel) {
  cudaFuncAttributes attributes{};
  must(cu::check(cudaFuncGetAttributes(&attributes, kernel)));
  return attributes;
}

cu::DeviceLimits device_limits() { return must(must(cu::Device::current()).limits()); }

void require_target_90() {
  require_gpu();
  if (attributes_of(report_cluster).ptxVersion < 90) SKIP("needs compute capability 9.0");
}

}  // namespace

TEST_CASE("errors point at the caller's line under nvcc too", "[launch]") {
  const auto points_at = [](const auto& result, unsigned line) {
    CHECK(result.error().location().line() == line);
    CHECK(contains(result.error().location().file_name(), "launch_test.cu"));
  };
  const cu::Stream empty;
  points_at(cu::launch(empty, {1, 1}, bounded), __LINE__);
  points_at(cu::Buffer<int>::zeros(empty, 1), __LINE__);
  points_at(empty.synchronize(), __LINE__);
  points_at(cu::check(cudaErrorInvalidValue), __LINE__);
  [&](const auto& stream) { points_at(cu::launch(stream, {1, 1}, bounded), __LINE__); }(empty);
}

TEST_CASE("for_elements visits each element once in 1, 2 and 3 dimensions", "[launch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  for (const cu::Extent size : {cu::Extent{1}, cu::Extent{1000}, cu::Extent{70, 19},
                                cu::Extent{33, 5, 7}, cu::Extent{0}, cu::Extent{9, 0, 2}}) {
    auto visits = must(cu::Buffer<int>::zeros(stream, size.x * size.y * size.z));
    must(cu::launch(stream, LaunchConfig::for_elements(size), count_visits, size.x, size.y, size.z,
                    visits));
    CHECK(must(cu::to_vector(stream, visits)) == Ints(visits.size(), 1));
  }
}

TEST_CASE("a launch for no elements enqueues nothing", "[launch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto graph = must(cu::capture(
      stream, [&] { return cu::launch(stream, LaunchConfig::for_elements(0), bounded); }));
  CHECK(must(graph.nodes()).empty());
}

TEST_CASE("shared memory is opted in to, and the limit is only raised", "[launch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto out = must(cu::Buffer<int>::zeros(stream, 1));
  const std::size_t most = device_limits().max_shared_memory_per_block;
  for (const std::size_t bytes : {std::size_t{4}, std::size_t{49156}, most, std::size_t{50000}}) {
    const auto last = static_cast<int>(bytes / 4 - 1);
    must(cu::launch(stream, LaunchConfig{1, 1}.with_shared_memory(bytes), through_shared<0>, last,
                    out));
    CHECK(must(cu::read_element(stream, out)) == last);
  }
  CHECK(attributes_of(through_shared<0>).maxDynamicSharedSizeBytes == static_cast<int>(most));
}

TEST_CASE("threads do not undo each other's shared memory opt-in", "[launch][gpu]") {
  require_gpu();
  const auto climb = [](std::size_t start) -> cu::Result<void> {
    CULVERT_ASSIGN(const auto stream, cu::Stream::create());
    CULVERT_ASSIGN(auto out, cu::Buffer<int>::zeros(stream, 1));
    for (std::size_t bytes = start; bytes < start + 2000; bytes += 20) {
      CULVERT_TRY(cu::launch(stream, LaunchConfig{1, 1}.with_shared_memory(bytes),
                             through_shared<1>, bytes / 4 - 1, out));
    }
    return stream.synchronize();
  };
  std::vector<cu::Result<void>> outcomes(8);
  std::vector<std::thread> threads;
  for (std::size_t i = 0; i < outcomes.size(); ++i) {
    threads.emplace_back([&, i] { outcomes[i] = climb(50000 + 1000 * i); });
  }
  for (std::thread& thread : threads) thread.join();
  for (const auto& outcome : outcomes) must(outcome);
  CHECK(attributes_of(through_shared<1>).maxDynamicSharedSizeBytes == 58980);
}

TEST_CASE("a cooperative grid synchronizes, up to the size that fits", "[launch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  int each = 0;
  must(cu::check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, sum_over_grid, 256, 0)));
  const int most = each * device_limits().multiprocessors;
  auto arrived = must(cu::Buffer<int>::zeros(stream, 1));
  auto seen = must(cu::Buffer<int>::zeros(stream, most));
  const auto run = [&](int blocks) {
    return cu::launch(stream, LaunchConfig{blocks, 256}.cooperative(), sum_over_grid, arrived,
                      seen);
  };
  const std::string words = "cooperative grid of " + std::to_string(most + 1) +
                            " blocks exceeds this kernel's limit of " + std::to_string(most);
  must_fail(run(most + 1), cudaErrorCooperativeLaunchTooLarge, {words});
  must_fail(cu::capture(stream, [&] { return run(most + 1); }), cudaErrorCooperativeLaunchTooLarge,
            {words});
  must(run(most));
  CHECK(must(cu::to_vector(stream, seen)) == Ints(seen.size(), most * 256));
}

TEST_CASE("a launch has the cluster shape asked for, up to the limit", "[launch][gpu]") {
  require_target_90();
  const auto stream = must(cu::Stream::create());
  auto out = must(cu::Buffer<int>::zeros(stream, 1));
  const auto run = [&](cu::Extent cluster) {
    return cu::launch(stream, LaunchConfig{{64, 2}, 1}.with_cluster(cluster), report_cluster, out);
  };
  must_fail(run(3), cudaErrorInvalidClusterSize, {"cluster of 3", "grid of 64x2"});
  must_fail(run(32), cudaErrorInvalidClusterSize, {"32 blocks exceeds this kernel's limit of 8"});
  must_fail(cu::capture(stream, [&] { return run(32); }), cudaErrorInvalidClusterSize,
            {"32 blocks exceeds this kernel's limit of 8"});
  must(run({2, 2}));
  CHECK(must(cu::read_element(stream, out)) == 4);
}

TEST_CASE("a kernel's own cluster shape must divide the grid", "[launch][gpu]") {
  require_target_90();
  const auto stream = must(cu::Stream::create());
  auto out = must(cu::Buffer<int>::zeros(stream, 1));
  must_fail(cu::launch(stream, {3, 1}, in_pairs, out), cudaErrorInvalidClusterSize,
            {"cluster of 2", "grid of 3"});
  must(cu::launch(stream, {4, 1}, in_pairs, out));
  CHECK(must(cu::read_element(stream, out)) == 2);
}

TEST_CASE("a launch has the priority asked for", "[launch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto step = [&] {
    return cu::launch(stream, LaunchConfig{1, 1}.with_priority(-1), bounded);
  };
  must(step());
  const auto graph = must(cu::capture(stream, step));
  cudaKernelNodeAttrValue value{};
  must(cu::check(cudaGraphKernelNodeGetAttribute(must(graph.nodes()).at(0).handle,
                                                 cudaLaunchAttributePriority, &value)));
  CHECK(value.priority == -1);
}

TEST_CASE("a launch overlaps the previous one only when asked to", "[launch][gpu]") {
  require_target_90();
  const auto stream = must(cu::Stream::create());
  auto value = must(cu::Buffer<int>::zeros(stream, 1));
  for (const bool asked : {false, true}) {
    const auto steps = [&]() -> cu::Result<void> {
      CULVERT_TRY(cu::launch(stream, {1, 1}, set_all, 1, 21, value));
      return cu::launch(stream, LaunchConfig{1, 1}.programmatic(asked), double_after_previous,
                        value);
    };
    must(steps());
    CHECK(must(cu::read_element(stream, value)) == 42);
    CHECK(must(must(cu::capture(stream, steps)).edges()).at(0).programmatic == asked);
  }
}

TEST_CASE("a refused launch names the kernel and the limit, and harms nothing", "[launch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto invalid = cudaErrorInvalidValue;
  must_fail(cu::launch(stream, {1, 2048}, set_all, 0, 0, nullptr), invalid,
            {"launch of `", "set_all(int, int, int*)",
             "block of 2048 threads exceeds this kernel's limit of 1024", "launch_test.cu:"});
  must_fail(cu::launch(stream, {1, 129}, bounded), invalid, {"129 threads", "limit of 128"});
  must_fail(cu::launch(stream, {0, 1}, bounded), invalid, {"grid of 0"});
  must_fail(cu::launch(stream, {{1, 70000}, 1}, bounded), invalid, {"grid.y of 70000", "65535"});
  const std::size_t most = device_limits().max_shared_memory_per_block;
  must_fail(cu::launch(stream, LaunchConfig{1, 1}.with_shared_memory(most + 1), bounded), invalid,
            {std::to_string(most + 1) + " bytes", "limit of " + std::to_string(most)});
  const cudaFuncAttributes hungry = attributes_of(register_hungry);
  must_fail(cu::launch(stream, {1, 1024}, register_hungry, nullptr), cudaErrorLaunchOutOfResources,
            {std::to_string(hungry.numRegs) + " a thread", "limit of 65536",
             std::to_string(hungry.maxThreadsPerBlock) + " threads"});
  must(cu::launch(stream, {1, 128}, bounded));
  must(stream.synchronize());
}

TEST_CASE("what is not a kernel is refused", "[launch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  void (*const none)() = nullptr;
  must_fail(cu::launch(stream, {1, 1}, none), cudaErrorInvalidValue, {"kernel is null"});
  must_fail(cu::launch(stream, {1, 1}, load_kernels), cudaErrorInvalidDeviceFunction,
            {"not a __global__ function"});
}

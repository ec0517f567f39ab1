// Sums an array in one launch: each block sums its share, the grid synchronizes, and the first
// block adds up the shares. Occupancy chooses the block size, the shared memory, and a grid that is
// resident at once.

#include <culvert/culvert.hpp>

#include <cooperative_groups.h>

#include <cstddef>
#include <cstdio>
#include <numeric>
#include <vector>

namespace cu = culvert;

namespace {

// The block's sum of every `stride`th value from each thread's `first`. Only thread 0 has it.
__device__ long long block_sum(cu::Span<const long long> values, std::size_t first,
                               std::size_t stride) {
  extern __shared__ long long sums[];
  long long own = 0;
  for (std::size_t i = first; i < values.size(); i += stride) own += values[i];
  sums[threadIdx.x] = own;
  for (unsigned step = 1; step < blockDim.x; step *= 2) {
    __syncthreads();
    if (threadIdx.x % (2 * step) == 0 && threadIdx.x + step < blockDim.x)
      sums[threadIdx.x] += sums[threadIdx.x + step];
  }
  return sums[threadIdx.x];
}

__global__ void sum(cu::Span<const long long> values, cu::Span<long long> shares,
                    long long* total) {
  const auto grid = cooperative_groups::this_grid();
  const long long share = block_sum(values, grid.thread_rank(), grid.size());
  if (threadIdx.x == 0) shares[blockIdx.x] = share;
  grid.sync();
  if (blockIdx.x != 0) return;
  const long long all = block_sum(shares, threadIdx.x, blockDim.x);
  if (threadIdx.x == 0) *total = all;
}

cu::Result<bool> run() {
  std::vector<long long> numbers(5'000'000);
  std::iota(numbers.begin(), numbers.end(), 1);

  const auto shared_bytes = [](int threads) {
    return sizeof(long long) * static_cast<std::size_t>(threads);
  };
  CULVERT_ASSIGN(const cu::BlockChoice best, cu::best_block_size(sum, shared_bytes));

  CULVERT_ASSIGN(const auto stream, cu::Stream::create());
  CULVERT_ASSIGN(const auto values, cu::Buffer<long long>::from(stream, numbers));
  CULVERT_ASSIGN(auto shares, cu::Buffer<long long>::uninitialized(stream, best.resident_blocks));
  CULVERT_ASSIGN(auto total, cu::Buffer<long long>::uninitialized(stream, 1));
  CULVERT_TRY(cu::launch(stream, best.cooperative(), sum, values, shares, total));

  CULVERT_ASSIGN(const long long result, cu::read_element(stream, total));
  std::printf("%s: the sum is %lld\n", cu::to_string(best).c_str(), result);
  return result == std::accumulate(numbers.begin(), numbers.end(), 0LL);
}

}  // namespace

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }
  const cu::Result<bool> right = run();
  if (!right) std::printf("%s\n", right.error().message().c_str());
  return right && *right ? 0 : 1;
}

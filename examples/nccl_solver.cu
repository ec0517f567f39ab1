// Solves for the heat in a rod, split over processes. In each step the ranks swap the cells at
// their edges with their neighbours, and now and then they agree on whether the solution still
// changes.
//
// It starts its ranks itself, on this machine, and they talk over loopback. With MPI you would send
// the id with MPI_Bcast instead of through a pipe.
// links: nccl

#include <culvert/culvert.hpp>
#include <culvert/interop/nccl.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

namespace cu = culvert;
using cu::Collective;
using namespace std::chrono_literals;

constexpr int ranks = 2;
constexpr int cells = 500;       // Of each rank, which also has a halo cell on each side.
constexpr float cooling = 2.0f;  // How strongly the air pulls a cell towards its own temperature.

__host__ __device__ float air(int cell) {
  return 20.0f + 5.0f * sinf(0.3f * static_cast<float>(cell));
}

__host__ __device__ float relaxed(const float* rod, int i, int cell) {
  return (rod[i - 1] + rod[i + 1] + cooling * air(cell)) / (2.0f + cooling);
}

__global__ void relax(int first_cell, const float* rod, float* next, float* change) {
  const int i = 1 + static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i > cells) return;
  next[i] = relaxed(rod, i, first_cell + i);
  if (change != nullptr) atomicAdd(change, fabsf(next[i] - rod[i]));
}

cu::Result<void> swap_halos(const cu::Stream& stream, const cu::Communicator& all,
                            cu::Buffer<float>& rod) {
  std::vector<Collective> group;
  if (const int left = all.rank() - 1; left >= 0) {
    group.push_back(Collective::send(rod.subspan(1, 1), left));
    group.push_back(Collective::receive(rod.subspan(0, 1), left));
  }
  if (const int right = all.rank() + 1; right < all.size()) {
    group.push_back(Collective::send(rod.subspan(cells, 1), right));
    group.push_back(Collective::receive(rod.subspan(cells + 1, 1), right));
  }
  return all.run(stream, group);
}

std::vector<float> solve_on_host(int steps) {
  std::vector<float> rod(ranks * cells + 2);
  std::vector<float> next = rod;
  for (; steps != 0; --steps, std::swap(rod, next)) {
    for (int i = 1; i <= ranks * cells; ++i)
      next[static_cast<std::size_t>(i)] = relaxed(rod.data(), i, i);
  }
  return rod;
}

cu::Result<bool> solve(const ncclUniqueId& id, int rank, cu::Device device) {
  CULVERT_ASSIGN(const auto all,
                 cu::Communicator::create(
                     id, rank, ranks, {.device = device, .timeout = 60s, .connect_timeout = 60s}));
  CULVERT_ASSIGN(const auto stream, cu::Stream::create({.device = device}));
  CULVERT_ASSIGN(auto rod, cu::Buffer<float>::zeros(stream, cells + 2));
  CULVERT_ASSIGN(auto next, cu::Buffer<float>::zeros(stream, cells + 2));
  CULVERT_ASSIGN(auto change, cu::Buffer<float>::zeros(stream, 1));
  int steps = 0;
  for (float total = 1; total > 0.01f;) {
    CULVERT_TRY(cu::fill(stream, change, 0.0f));
    for (int left = 5; left-- != 0; ++steps, std::swap(rod, next)) {
      CULVERT_TRY(swap_halos(stream, all, rod));
      CULVERT_TRY(cu::launch(stream, cu::LaunchConfig::for_elements(cells), relax, rank * cells,
                             rod, next, left == 0 ? change.data() : nullptr));
    }
    CULVERT_TRY(all.run(stream, Collective::all_reduce(change, change)));
    CULVERT_TRY(all.synchronize(stream));
    CULVERT_ASSIGN(total, cu::read_element(stream, change));
  }

  CULVERT_ASSIGN(auto whole, cu::Buffer<float>::uninitialized(stream, ranks * cells));
  CULVERT_TRY(all.run(stream, Collective::all_gather(rod.subspan(1, cells), whole)));
  CULVERT_TRY(all.synchronize(stream));
  CULVERT_ASSIGN(const auto found, cu::to_vector(stream, whole));
  const std::vector<float> expected = solve_on_host(steps);
  float worst = 0;
  for (std::size_t i = 0; i < found.size(); ++i)
    worst = std::fmax(worst, std::fabs(found[i] - expected[i + 1]));
  std::printf("Rank %d: %d steps, and at most %g from one process's result\n", rank, steps, worst);
  return worst < 1e-3f;
}

/// `pipe_ends` carry the id from rank 0 to each of the others.
cu::Result<bool> run_rank(int rank, int devices, const int (&pipe_ends)[2]) {
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  // NCCL refuses two ranks on one GPU, unless it takes them for two machines.
  if (devices < ranks) setenv("NCCL_HOSTID", ("rank-" + std::to_string(rank)).c_str(), 1);
  ncclUniqueId id{};
  bool passed = true;
  if (rank == 0) {
    CULVERT_ASSIGN(id, cu::Communicator::make_id());
    for (int other = 1; other < ranks; ++other)
      passed = write(pipe_ends[1], &id, sizeof id) == sizeof id;
  } else {
    passed = read(pipe_ends[0], &id, sizeof id) == sizeof id;
  }
  if (!passed) return false;
  CULVERT_ASSIGN(const bool right, solve(id, rank, cu::Device{rank % devices}));
  CULVERT_TRY(cu::collect());  // Ends the communicator, once its last data is sent.
  return right;
}

int main() {
  int pipe_ends[2];
  if (pipe(pipe_ends) != 0) return 1;
  int rank = ranks - 1;
  while (rank > 0 && fork() != 0) --rank;  // Before any CUDA call.
  if (rank != 0) close(pipe_ends[1]);
  const auto devices = cu::Device::count();
  if (!devices) {
    if (rank == 0) std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }
  const cu::Result<bool> right = run_rank(rank, *devices, pipe_ends);
  if (!right) std::printf("Rank %d: %s\n", rank, right.error().message().c_str());
  bool all_right = right && *right;
  if (rank == 0) close(pipe_ends[1]);
  for (int status = 0; wait(&status) > 0;) all_right = all_right && status == 0;
  return all_right ? 0 : 1;
}

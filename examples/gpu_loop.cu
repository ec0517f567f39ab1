// Distances through a maze, by breadth-first search. Only the GPU knows when the search is over, so
// the loop is a conditional node: one launch, and no trip to the host between levels.

#include <culvert/culvert.hpp>

#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

namespace cu = culvert;

constexpr int side = 128;  // The border is all wall, so each open cell has four neighbours.
constexpr int start = side * (side / 2) + side / 2;
constexpr int wall = -2;
constexpr int unreached = -1;

struct Search {
  int level;  // The distance of the frontier.
  int found;  // The cells just beyond it.
};

__global__ void expand(cu::Span<int> maze, Search* search) {
  const int cell = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (cell >= side * side || maze[cell] != search->level) return;
  const int neighbours[] = {cell - 1, cell + 1, cell - side, cell + side};
  for (const int next : neighbours) {
    if (atomicCAS(&maze[next], unreached, search->level + 1) == unreached) {
      atomicAdd(&search->found, 1);
    }
  }
}

__global__ void advance(Search* search, cu::Condition go_on) {
  go_on.set(search->found != 0);
  *search = {search->level + 1, 0};
}

cu::Result<std::vector<int>> solve(const std::vector<int>& layout) {
  CULVERT_ASSIGN(const auto stream, cu::Stream::create());
  CULVERT_ASSIGN(auto maze, cu::Buffer<int>::from(stream, layout));

  CULVERT_ASSIGN(auto capture, cu::Capture::begin(stream));
  CULVERT_ASSIGN(auto search, cu::Buffer<Search>::zeros(stream, 1));
  CULVERT_ASSIGN(const auto go_on, cu::Condition::create(stream, {.initial = true}));
  CULVERT_TRY(cu::capture_while(stream, go_on, [&](const cu::StreamRef& body) -> cu::Result<void> {
    CULVERT_TRY(
        cu::launch(body, cu::LaunchConfig::for_elements(maze.size()), expand, maze, search));
    return cu::launch(body, {1, 1}, advance, search, go_on);
  }));
  CULVERT_ASSIGN(const auto graph, capture.end());

  CULVERT_ASSIGN(const auto exec, graph.instantiate());
  CULVERT_TRY(exec.launch(stream));
  return cu::to_vector(stream, maze);
}

std::vector<int> solve_on_host(std::vector<int> maze) {
  std::vector<int> queue{start};
  for (std::size_t head = 0; head < queue.size(); ++head) {
    const int cell = queue[head];
    for (const int next : {cell - 1, cell + 1, cell - side, cell + side}) {
      if (maze[next] != unreached) continue;
      maze[next] = maze[cell] + 1;
      queue.push_back(next);
    }
  }
  return maze;
}

std::vector<int> make_maze() {
  std::vector<int> maze(side * side, wall);
  std::minstd_rand random;
  for (int row = 1; row < side - 1; ++row) {
    for (int column = 1; column < side - 1; ++column) {
      if (random() % 10 >= 3) maze[row * side + column] = unreached;
    }
  }
  maze[start] = 0;
  return maze;
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }

  const std::vector<int> maze = make_maze();
  const auto distances = solve(maze);
  if (!distances) {
    std::printf("%s\n", distances.error().message().c_str());
    return 1;
  }
  const bool right = *distances == solve_on_host(maze);
  std::printf("The farthest cell is %d steps away: %s\n",
              *std::max_element(distances->begin(), distances->end()), right ? "right" : "WRONG");
  return right ? 0 : 1;
}

// Threads that serve requests far ahead of the GPU. Each kernel takes a struct of pointers, and
// each request's buffer is destroyed before its kernel has started. Culvert finds the pointers in
// the struct, and keeps that memory until the kernel is done.

#include <culvert/culvert.hpp>

#include <cstdio>
#include <future>
#include <vector>

namespace cu = culvert;

constexpr int servers = 4;
constexpr int requests = 500;
constexpr int width = 4096;

struct Request {
  const int* values;
  int count;
  cu::Span<unsigned long long> total;
};

__global__ void add_up(Request request) {
  for (int i = 0; i < request.count; ++i) request.total[0] += request.values[i];
}

cu::Result<unsigned long long> serve() {
  CULVERT_ASSIGN(const auto input, cu::Stream::create());
  CULVERT_ASSIGN(const auto compute, cu::Stream::create());
  CULVERT_ASSIGN(auto total, cu::Buffer<unsigned long long>::zeros(compute, 1));
  for (int number = 1; number <= requests; ++number) {
    CULVERT_ASSIGN(auto values, cu::Buffer<int>::uninitialized(input, width));
    CULVERT_TRY(cu::fill(input, values.subspan(width / 2), number));
    CULVERT_TRY(compute.wait(input));
    const Request request{values.data() + width / 2, width / 2, total};
    CULVERT_TRY(cu::launch(compute, {1, 1}, add_up, request));
  }
  return cu::read_element(compute, total);
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }

  std::vector<std::future<cu::Result<unsigned long long>>> workers;
  for (int i = 0; i < servers; ++i) workers.push_back(std::async(std::launch::async, serve));
  bool right = true;
  for (auto& worker : workers) {
    const auto total = worker.get();
    std::printf("%s\n", cu::to_string(total).c_str());
    right = right && total == width / 2ULL * requests * (requests + 1) / 2;
  }
  std::printf("%s\n", right ? "right" : "WRONG");
  return right ? 0 : 1;
}

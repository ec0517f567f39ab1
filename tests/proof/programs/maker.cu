// The library that is closed. Its kernel, closure and deleter must outlive that.

#include "plugins.hpp"

#include <memory>

namespace cu = culvert;

namespace {

__global__ void accumulate(const int* in, int* total) { total[threadIdx.x] += in[threadIdx.x]; }

void add_input(Parcel& parcel) {
  cu::launch(parcel.stream, {1, 4}, accumulate, parcel.input, parcel.total).value();
}

void make(Parcel& parcel, Tally& tally) {
  parcel.stream = cu::Stream::create().value();
  int* raw = nullptr;
  cu::check(cudaMalloc(&raw, 4 * sizeof(int))).value();
  const auto deleter = [&tally](int* memory) { tally.deleted += cudaFree(memory) == cudaSuccess; };
  parcel.total = cu::Buffer<int>::adopt(raw, 4, deleter).value();
  cu::fill(parcel.stream, parcel.total, 0).value();
  const auto graph = cu::capture(parcel.stream, [&] {
    const auto step = cu::Buffer<int>::from(parcel.stream, {1, 2, 3, 4}).value();
    cu::launch(parcel.stream, {1, 4}, accumulate, step, parcel.total).value();
    const std::shared_ptr<Tally> witness{&tally, [](Tally* seen) { ++seen->closures_destroyed; }};
    return cu::launch_host(parcel.stream, [witness] { ++witness->callbacks; });
  });
  parcel.exec = graph.value().instantiate({.raw_launches = true}).value();
}

}  // namespace

EXPORTED const Plugin* plugin() {
  static const Plugin exported{make, add_input, nullptr, cu::pending_releases};
  return &exported;
}

// Built as LTO-IR for compute capability 8.0, and linked for the build's GPU. With a toolkit that
// cannot link that, it is PTX for 8.0.

#include <culvert/kernel/launch.hpp>

namespace {

struct Twice {
  __device__ void operator()(int* value) const { *value *= 2; }
};

}  // namespace

culvert::Result<void> double_with_lto(const culvert::Target& target, culvert::Span<int> value) {
  return culvert::launch(target, {1, 1}, Twice{}, value);
}

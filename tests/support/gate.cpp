#include "support/gate.hpp"

#include "support/kernels.hpp"
#include "support/testing.hpp"

#include <culvert/kernel/launch.hpp>

namespace testing {
namespace {

/// Never freed or reused: a kernel may still be reading its pair after the gate is gone.
volatile int* fresh_flags() {
  constexpr std::size_t block = 1024;
  static int* next = nullptr;
  static std::size_t left = 0;
  if (left == 0) {
    must(cu::check(cudaMallocHost(reinterpret_cast<void**>(&next), block * sizeof(int))));
    left = block;
  }
  left -= 2;
  next[left] = next[left + 1] = 0;
  return next + left;
}

}  // namespace

Gate::Gate() : flags_(fresh_flags()) {}

Gate::Gate(const cu::Target& stream) : Gate() { hold(stream); }

Gate::~Gate() {
  if (flags_[1] != 0) FAIL_CHECK("something waited for a closed gate");
  open();
}

void Gate::hold(const cu::Target& stream) { must(cu::launch(stream, {1, 1}, spin, flags_)); }

void Gate::open() noexcept { flags_[0] = 1; }

}  // namespace testing

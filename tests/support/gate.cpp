#include "support/gate.hpp"

#include "support/kernels.hpp"
#include "support/raw_calls.hpp"
#include "support/testing.hpp"

#include <culvert/kernel/launch.hpp>

namespace testing {
namespace {

std::vector<int*> pages;
std::size_t left = 0;

/// Never reused: a kernel may still be reading its pair after the gate is gone.
volatile int* fresh_flags() {
  constexpr std::size_t page = 1024;
  if (left == 0) {
    must(cu::check(
        cudaMallocHost(reinterpret_cast<void**>(&pages.emplace_back()), page * sizeof(int))));
    left = page;
  }
  left -= 2;
  int* const pair = pages.back() + left;
  pair[0] = pair[1] = 0;
  return pair;
}

}  // namespace

Gate::Gate() : flags_(fresh_flags()) {}

Gate::Gate(const cu::Target& stream) : Gate() { hold(stream); }

Gate::~Gate() {
  if (flags_[1] != 0) FAIL_CHECK("something waited for a closed gate");
  open();
}

void Gate::hold(const cu::Target& stream) { must(cu::launch(stream, {1, 1}, spin, flags_)); }

void Gate::hold_unseen(cudaStream_t stream) {
  must_succeed(launch_raw(stream, 1, 1, spin, flags_));
}

void Gate::free_all() noexcept {
  for (int* page : std::exchange(pages, {})) cudaFreeHost(page);
  left = 0;
}

void Gate::open() noexcept { flags_[0] = 1; }

}  // namespace testing

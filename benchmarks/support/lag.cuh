#pragma once

namespace bench {

/// Keeps its stream busy. The pointer only makes the launch a use of that memory.
static __global__ void lag(const void* /*used*/, unsigned microseconds) {
  const auto now = [] {
    unsigned long long nanoseconds = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
  };
  for (const auto end = now() + 1000ULL * microseconds; now() < end;) {
  }
}

}  // namespace bench

#pragma once

#include <cuda.h>

#include <cstddef>
#include <string>

namespace testing {

/// Stands between Culvert and the real driver while it lives: counts the handles that are made, and
/// makes a chosen call fail. Create and destroy it while no other thread uses Culvert.
class DriverProbe {
 public:
  DriverProbe();
  ~DriverProbe();
  DriverProbe(const DriverProbe&) = delete;
  DriverProbe& operator=(const DriverProbe&) = delete;

  /// The streams, events, graphs, pools, modules and allocations made under it that still exist.
  [[nodiscard]] std::size_t live_handles() const;
  /// The same in words, such as "2 from EventCreate". Empty if there are none.
  [[nodiscard]] std::string describe_live() const;

  /// The `n`th call from now, counted from 1, gives `status` instead of reaching the driver.
  /// Calls that give something back, or restore a thread's state, are not counted.
  void fail_call(long n, CUresult status);
  /// Ends `fail_call`. Gives the name of the call that failed, or nothing if there were too few.
  std::string stop_failing();
};

/// Destroys the empty pools that Culvert keeps. No other thread may use CUDA meanwhile.
void destroy_spare_pools();

}  // namespace testing

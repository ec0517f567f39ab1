#pragma once

#include <culvert/stream/target.hpp>

namespace testing {

/// Holds streams up with a running kernel until it is opened or destroyed. After 10 seconds it
/// gives way and fails the test, so a call that waits for the GPU shows as a failure, not a hang.
/// Load your own kernels before you close one.
class Gate {
 public:
  Gate();
  /// Also calls `hold`.
  explicit Gate(const culvert::Target& stream);
  ~Gate();
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  void hold(const culvert::Target& stream);
  /// By a raw launch, so that Culvert learns nothing of the stream or its work.
  void hold_unseen(cudaStream_t stream);
  void open() noexcept;

  /// Frees the memory of all gates, once none is left.
  static void free_all() noexcept;

 private:
  volatile int* flags_;
};

}  // namespace testing

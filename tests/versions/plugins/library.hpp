#pragma once

// What a build of library.cu offers. It names no type of Culvert's, so any release can call it.
// A call that fails throws.

#include <cstddef>
#include <string>
#include <vector>

struct Library {
  int version;  ///< `CULVERT_VERSION`

  /// Defers a release that adds one to `released`. It waits for nothing but a `collect`.
  void (*defer_release)(int& released);
  std::size_t (*pending_releases)();
  void (*collect)();

  /// Installs an error handler that appends to `log`.
  void (*log_errors)(std::vector<std::string>& log);
  void (*report_error)(const char* cause);
  /// The message for taking 5 elements out of a span of 3.
  std::string (*overrun_span)();
  /// Calls `call` in what this release takes for a host callback.
  void (*in_callback)(void (*call)());

  /// Why there is no GPU, or nothing if there is one.
  std::string (*missing_gpu)();
  /// Multiplies three times: by a launch, by a graph and by a `Replay`.
  std::vector<int> (*multiply_thrice)(const std::vector<int>& values, int factor);
  /// The message for a launch with 4096 threads in a block.
  std::string (*launch_oversized)();
  /// Launches a kernel that runs until `let_go`, and destroys a buffer that it uses. The release of
  /// that buffer adds one to `released`.
  void (*hold_gpu)(int& released);
  void (*let_go)();
  /// Whether that kernel has reached its end, after `let_go`.
  bool (*has_finished)();
  /// `Device::synchronize`
  void (*synchronize)();
};

extern "C" const Library* library();

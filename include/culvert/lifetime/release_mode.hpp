#pragma once

#include <culvert/core/detail/config.hpp>

#include <string>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// When Culvert may call a resource's `deallocate`, or a deleter.
enum class ReleaseMode : unsigned char {
  /// Both calls take effect in the order of the stream they are given, like `cudaMallocAsync`.
  stream_ordered,
  /// Once the GPU is done with the memory. The call does not wait for other work.
  when_idle,
  /// Once the GPU is done with it, and where the caller blocks anyway, such as `collect()`: the
  /// call may wait for all running kernels, like `cudaFree`.
  blocking,
};

/// @cond
inline std::string culvert_describe(ReleaseMode mode) {
  constexpr const char* names[] = {"stream-ordered", "when idle", "blocking"};
  return names[static_cast<int>(mode)];
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

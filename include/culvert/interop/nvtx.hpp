#pragma once

/// @file
/// Ranges and stream names for profilers such as Nsight Systems. NVTX needs no library, and does
/// nothing unless a profiler is attached.

#include <culvert/memory/named_scope.hpp>
#include <culvert/stream/stream_ref.hpp>

#include <nvtx3/nvToolsExtCudaRt.h>

#include <string>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// An NVTX range that is also a `NamedScope`, so that a profile and a memory log show the same
/// phases. It spans host time, calls no CUDA, and must end on the thread that began it.
class [[nodiscard]] NvtxRange {
 public:
  /// Opens the range.
  explicit NvtxRange(std::string name) : scope_(std::move(name)) {
    nvtxRangePushA(scope_.name().c_str());
  }
  ~NvtxRange() { nvtxRangePop(); }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;

  /// As it was given.
  [[nodiscard]] const std::string& name() const noexcept { return scope_.name(); }

 private:
  friend std::string culvert_describe(const NvtxRange& range) {
    return detail::text({"NvtxRange(", range.name(), ")"});
  }

  NamedScope scope_;
};

/// Labels the stream's row in a profiler's timeline.
inline Result<void> name_stream(const StreamRef& stream, const std::string& name,
                                Location where = Location::current()) {
  // Not `native()`, which would make every later call on the stream look for a raw capture.
  cudaStream_t handle = detail::Internals::sink(stream).stream;
  if (handle == nullptr) return detail::Call{"name_stream", where}.moved_from("stream");
  nvtxNameCudaStreamA(handle, name.c_str());
  return {};
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

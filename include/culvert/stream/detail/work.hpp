#pragma once

// The kinds of work that can go to a stream or to a recorder, as plain data.

#include <culvert/lifetime/detail/tracked.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

/// Everything about a launch but the kernel and its arguments. Has no padding.
struct LaunchShape {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  // What follows cannot be patched in a graph.
  unsigned cluster[3];
  int priority;
  unsigned options;

  static constexpr unsigned cooperative = 1;
  static constexpr unsigned programmatic = 2;
  static constexpr unsigned prioritized = 4;
  static constexpr unsigned clustered = 8;
};

/// Where a kernel finds one parameter.
struct Parameter {
  std::uint32_t offset;
  std::uint32_t size;
};

/// What a `Replay` can do with Culvert's kernel for functors, which waits for its predecessors.
struct FunctorFacts {
  /// Beyond these a table's reads, and an early start of the next kernel, cost more than they gain.
  static constexpr std::size_t most_words = 32;
  static constexpr std::uint64_t most_blocks = 512;
  static constexpr std::size_t chunk_words = 500;  ///< With two more, within 4 KiB of parameters.

  /// Whether `from_table` can stand in for a launch.
  [[nodiscard]] bool fits_table(const LaunchShape& shape) const noexcept {
    return from_table != nullptr && (shape.options & ~LaunchShape::programmatic) == 0 &&
           std::uint64_t{shape.grid[0]} * shape.grid[1] * shape.grid[2] <= most_blocks &&
           shape.block[0] * shape.block[1] * shape.block[2] <= most_threads &&
           shape.shared_bytes <= most_shared_bytes;
  }

  bool waits = false;               ///< False if it was compiled for less than 9.0.
  CUfunction from_table = nullptr;  ///< Its twin that reads the arguments from a table, or null.
  CUfunction write_table = nullptr;
  unsigned most_threads = 0;
  unsigned most_shared_bytes = 0;
};

struct KernelWork {
  CUfunction function;
  LaunchShape shape;
  std::span<const Parameter> parameters;
  void** arguments;  ///< The address of each value.
  Tracked* owner;    ///< The module, if the kernel is not compiled in.
  const FunctorFacts* functor = nullptr;
};

/// A known direction spares the driver looking up the pointers.
enum class CopyDirection : unsigned char { unknown, to_device, to_host, on_device };

/// `rows` rows of `width` bytes each.
struct CopyWork {
  const void* source;
  void* destination;
  std::size_t width;
  std::size_t rows = 1;
  std::size_t source_pitch = 0;
  std::size_t destination_pitch = 0;
  CopyDirection direction = CopyDirection::unknown;
};

/// `rows` rows of `width` elements of 1, 2 or 4 bytes each.
struct FillWork {
  void* destination;
  std::uint32_t value;
  std::uint32_t element_size;
  std::size_t width;
  std::size_t rows = 1;
  std::size_t pitch = 0;
};

struct HostWork {
  CUhostFn function;
  void* closure;
  Tracked* owner;
};

/// A `LaunchShape` as the driver takes it.
struct DriverLaunch {
  CULVERT_DETAIL_HOT DriverLaunch(const LaunchShape& shape, CUstream stream) noexcept
      : config{shape.grid[0],  shape.grid[1],      shape.grid[2], shape.block[0], shape.block[1],
               shape.block[2], shape.shared_bytes, stream,        nullptr,        0} {
    if (shape.options != 0) add_options(shape);
  }
  DriverLaunch(const DriverLaunch&) = delete;
  DriverLaunch& operator=(const DriverLaunch&) = delete;

  CUlaunchConfig config;
  CUlaunchAttribute attributes[4];

 private:
  void add_options(const LaunchShape& shape) noexcept;
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) noexcept;
};

CULVERT_DETAIL_HOT CUresult issue(const KernelWork& work, CUstream stream) noexcept {
  const DriverLaunch launch{work.shape, stream};
  return hot_driver().LaunchKernelEx(&launch.config, work.function, work.arguments, nullptr);
}

/// Fills in a `CUDA_MEMCPY2D` or a `CUDA_MEMCPY3D`.
template <class Description>
Description describe_copy(const CopyWork& work) noexcept {
  Description copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = address_of(work.source);
  copy.srcPitch = work.source_pitch;
  copy.dstDevice = address_of(work.destination);
  copy.dstPitch = work.destination_pitch;
  copy.WidthInBytes = work.width;
  copy.Height = work.rows;
  return copy;
}

/// Appends all parameters of `function`, which is loaded.
CUresult read_parameters(CUfunction function, List<Parameter>& parameters);

CUresult issue(const CopyWork& work, CUstream stream) noexcept;

CUresult issue(const FillWork& work, CUstream stream) noexcept;

CUresult issue(const HostWork& work, CUstream stream) noexcept;

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/stream/detail/work.ipp>
#endif

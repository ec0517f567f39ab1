#pragma once

// The kinds of work that can go to a stream or to a recorder, as plain data.

#include <culvert/core/detail/tracked.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace culvert::detail {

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

struct KernelWork {
  CUfunction function;
  LaunchShape shape;
  std::span<const Parameter> parameters;
  void** arguments;  ///< The address of each value.
  Tracked* owner;    ///< The module, if the kernel is not compiled in.
};

/// Where it is known, it spares the driver a search.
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
  DriverLaunch(const LaunchShape& shape, CUstream stream) noexcept
      : config{shape.grid[0],  shape.grid[1],      shape.grid[2], shape.block[0], shape.block[1],
               shape.block[2], shape.shared_bytes, stream,        nullptr,        0} {
    if (shape.options == 0) return;
    config.attrs = attributes;
    if ((shape.options & LaunchShape::cooperative) != 0) {
      add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
    }
    if ((shape.options & LaunchShape::prioritized) != 0) {
      add(CU_LAUNCH_ATTRIBUTE_PRIORITY).priority = shape.priority;
    }
    if ((shape.options & LaunchShape::clustered) != 0) {
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {shape.cluster[0], shape.cluster[1],
                                                               shape.cluster[2]};
    }
    if ((shape.options & LaunchShape::programmatic) != 0) {
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
          .programmaticStreamSerializationAllowed = 1;
    }
  }
  DriverLaunch(const DriverLaunch&) = delete;
  DriverLaunch& operator=(const DriverLaunch&) = delete;

  CUlaunchConfig config;
  CUlaunchAttribute attributes[4];

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) noexcept {
    CUlaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute = {};
    attribute.id = id;
    return attribute.value;
  }
};

CULVERT_DETAIL_HOT CUresult issue(const KernelWork& work, CUstream stream) noexcept {
  const DriverLaunch launch{work.shape, stream};
  return driver().LaunchKernelEx(&launch.config, work.function, work.arguments, nullptr);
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

inline CUresult issue(const CopyWork& work, CUstream stream) noexcept {
  const Driver& api = driver();
  if (work.rows != 1) {
    const auto copy = describe_copy<CUDA_MEMCPY2D>(work);
    return api.Memcpy2DAsync(&copy, stream);
  }
  const CUdeviceptr from = address_of(work.source);
  const CUdeviceptr to = address_of(work.destination);
  switch (work.direction) {
    case CopyDirection::to_device: return api.MemcpyHtoDAsync(to, work.source, work.width, stream);
    case CopyDirection::to_host:
      return api.MemcpyDtoHAsync(work.destination, from, work.width, stream);
    case CopyDirection::on_device: return api.MemcpyDtoDAsync(to, from, work.width, stream);
    default: return api.MemcpyAsync(to, from, work.width, stream);
  }
}

inline CUresult issue(const FillWork& work, CUstream stream) noexcept {
  const CUdeviceptr to = address_of(work.destination);
  const auto fill = [&](auto flat, auto pitched, auto value) {
    return work.rows == 1 ? flat(to, value, work.width, stream)
                          : pitched(to, work.pitch, value, work.width, work.rows, stream);
  };
  const Driver& api = driver();
  switch (work.element_size) {
    case 1:
      return fill(api.MemsetD8Async, api.MemsetD2D8Async, static_cast<std::uint8_t>(work.value));
    case 2:
      return fill(api.MemsetD16Async, api.MemsetD2D16Async, static_cast<std::uint16_t>(work.value));
    default: return fill(api.MemsetD32Async, api.MemsetD2D32Async, work.value);
  }
}

inline CUresult issue(const HostWork& work, CUstream stream) noexcept {
  return driver().LaunchHostFunc(stream, work.function, work.closure);
}

}  // namespace culvert::detail

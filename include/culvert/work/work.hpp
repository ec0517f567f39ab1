#pragma once

// One description of work, as plain data, whatever its destination.

#include <culvert/core/detail/function_ref.hpp>
#include <culvert/lifetime/detail/address_index.hpp>
#include <culvert/lifetime/use.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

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

  /// The largest block of `write_table` if its file's functors wait, and else `writer_threads`. The
  /// PTX version cannot tell: code for `lto_80` that is linked for 9.0 says 9.0, and has no wait.
  static constexpr int waiting_mark = 64;
  static constexpr int writer_threads = 32;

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
  // Set only for deferred work.
  bool reads_pageable = false;
  bool writes_pageable = false;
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

/// What a parameter of `enqueue` means to a `Replay`.
enum class Role : unsigned char {
  value,
  handle,      ///< Calls that have the same one share a workspace.
  generator,   ///< A handle whose state on the host moves on with each call.
  collective,  ///< A communicator. Its ranks must agree on what is captured, so nothing is.
};

struct CallParameter {
  std::uint32_t size;
  Role role;
};

/// All that raw work depends on.
struct CallIdentity {
  const void* code;
  const void* const* values;
  const CallParameter* parameters;
  std::size_t count;
  bool is_promised = false;  ///< It rests on the user's word, and the work may be of any kind.
};

/// Who gets the stream's handle. With anyone but Culvert the stream becomes foreign.
enum class RawCaller : unsigned char {
  culvert,
  library,  ///< One that Culvert alone calls, so the user's code cannot get at the handle.
  user,     ///< The user's code, which may keep the handle.
  section,  ///< The same, and a round may capture it.
};

using RawBody = FunctionRef<Result<void>(CUstream)>;

/// Work that Culvert knows only as a callable that enqueues it.
struct RawWork {
  RawBody body;
  RawCaller caller = RawCaller::library;
  const CallIdentity* identity = nullptr;  ///< With it, a round may capture the work once.
};

/// One kernel, copy, fill, callback or opaque call.
struct Work {
  enum class Kind : unsigned char { kernel, copy, fill, host, raw };

  CULVERT_DETAIL_HOT Work(const KernelWork& work) noexcept : kind(Kind::kernel), kernel(work) {}
  Work(const CopyWork& work) noexcept : kind(Kind::copy), copy(work) {}
  Work(const FillWork& work) noexcept : kind(Kind::fill), fill(work) {}
  Work(const HostWork& work) noexcept : kind(Kind::host), host(work) {}
  Work(const RawWork& work) noexcept : kind(Kind::raw), raw(work) {}

  [[nodiscard]] bool is_transfer() const noexcept {
    return kind == Kind::copy || kind == Kind::fill;
  }
  /// What must stay alive for its code to run. May be null.
  [[nodiscard]] Tracked* code() const noexcept {
    return kind == Kind::kernel ? kernel.owner : kind == Kind::host ? host.owner : nullptr;
  }

  Kind kind;
  union {
    KernelWork kernel;
    CopyWork copy;
    FillWork fill;
    HostWork host;
    RawWork raw;
  };
};

/// What a piece of work touches.
struct Footprint {
  std::span<const Use> uses;
  bool opaque = false;  ///< It may touch more, through a raw pointer, a struct or a closure.
  PointerCandidates candidates{};  ///< Where it may hold pointers.

  /// Whether `find_blocks` could find any block.
  [[nodiscard]] CULVERT_DETAIL_HOT bool has_addresses() const noexcept {
    bool any = candidates.count != 0;
    for (const Use& use : uses) any = any || (use.owner == nullptr && use.data != nullptr);
    return any;
  }
};

/// Reports the blocks that work reaches by address alone, under an `AddressReader`.
void find_blocks(const Footprint& footprint, AddressReader::Found found);
/// Adds those to `held`, but for any whose last reference has gone.
void retain_blocks(const Footprint& footprint, List<Ref<Block>>& held);

/// One write, wait or barrier on a word of memory.
struct ValueStep {
  CUstreamBatchMemOpType type{};
  unsigned flags = 0;
  const void* address = nullptr;
  std::uint64_t value = 0;
  Tracked* owner = nullptr;
  std::size_t elements = 1;  ///< Of the span that was given.
  unsigned char width = 0;   ///< In bytes. A barrier has none.
  bool in_flag = false;      ///< The memory is known to be suitable.

  [[nodiscard]] bool is_wait() const noexcept {
    return type == CU_STREAM_MEM_OP_WAIT_VALUE_32 || type == CU_STREAM_MEM_OP_WAIT_VALUE_64;
  }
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

/// Appends all parameters of `function`, which is loaded. Unless it is told their `count`, it
/// asks until the driver refuses, which compute-sanitizer reports as an error.
CUresult read_parameters(CUfunction function, List<Parameter>& parameters,
                         std::size_t count = ~std::size_t{0});

CUresult issue(const CopyWork& work, CUstream stream) noexcept;

CUresult issue(const FillWork& work, CUstream stream) noexcept;

/// Not for raw work.
CULVERT_DETAIL_HOT CUresult issue(const Work& work, CUstream stream) noexcept {
  switch (work.kind) {
    case Work::Kind::kernel: return issue(work.kernel, stream);
    case Work::Kind::copy: return issue(work.copy, stream);
    case Work::Kind::fill: return issue(work.fill, stream);
    default: return driver().LaunchHostFunc(stream, work.host.function, work.host.closure);
  }
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/work/work.ipp>
#endif

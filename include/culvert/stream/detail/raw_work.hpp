#pragma once

// Work that Culvert knows only as a callable that enqueues it.

#include <culvert/core/detail/function_ref.hpp>
#include <culvert/core/result.hpp>

#include <cstdint>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

/// What a parameter of `enqueue` means to a `Replay`.
enum class Role : unsigned char {
  value,
  handle,      ///< Calls that have the same one share a workspace.
  generator,   ///< A handle whose state on the host moves on with each call.
  collective,  ///< A communicator. Its ranks must agree on what is captured, so nothing is.
  pointer,     ///< Begins with an address through which the host may read.
};

struct CallParameter {
  std::uint32_t size;
  Role role;
};

/// All that the work of an `enqueue` depends on.
struct CallIdentity {
  const void* code;
  const void* const* values;
  const CallParameter* parameters;
  std::size_t count;
};

/// Who gets the stream's handle. With anyone but Culvert the stream becomes foreign.
enum class RawCaller : unsigned char { culvert, library, section };

using RawBody = FunctionRef<Result<void>(CUstream)>;

struct RawWork {
  RawBody body;
  RawCaller caller = RawCaller::library;
  const CallIdentity* identity = nullptr;  ///< Without it, the work may differ each time.
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#pragma once

// Ends the waits for raw work that no call on its stream has fenced.

#include <culvert/core/detail/context.hpp>
#include <culvert/lifetime/detail/position.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Blocks until all work on the device is done, on whichever stream. Unlike a synchronization of
/// the context it is safe beside any capture, but it stalls other threads' launches. With driver
/// 580 it skips a graph that a raw call made the last work on a green context's stream.
CUresult barrier(Context& context) noexcept;

/// The ends of the work that Culvert knows of, on every stream.
Positions known_work() noexcept;

/// For a blocking call that the user did not ask for, which would hang beside a kernel that waits
/// for the host. Waits a while for that work, and says whether that has ended.
bool await_known_work() noexcept;

/// Passes the unfenced waits of all streams outside green contexts, by a barrier if there are any.
/// For calls that block anyway. If it is given a `green` context, passes those of its streams
/// instead, which is not safe beside a raw capture there.
CUresult await_raw_work(Context* green = nullptr) noexcept;

/// Has the streams of green contexts that are gone count as outside any.
void forget_gone_contexts() noexcept;

/// Calls `await_raw_work`, and makes the releases, if its waits hold too much.
void bound_raw_work(Context* green = nullptr) noexcept;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

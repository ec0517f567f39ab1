#pragma once

// Ends the waits for raw work that no call on its stream has fenced.

#include <culvert/core/detail/context.hpp>
#include <culvert/lifetime/detail/clock.hpp>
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
/// for the host. Says whether that work has ended. `excess` is how many times its bound is held. It
/// waits in proportion to that, but once it has given up, only when that has doubled.
bool await_known_work(std::size_t excess) noexcept;

/// Passes the unfenced waits of all streams outside green contexts, by a barrier if there are any.
/// For calls that block anyway. If it is given a `green` context, passes those of its streams
/// instead, which is not safe beside a raw capture there.
CUresult await_raw_work(Context* green = nullptr) noexcept;

/// Has the streams of green contexts that are gone count as outside any.
void forget_gone_contexts() noexcept;

/// Calls `await_raw_work`, and makes the releases, if `held` is too much.
void bound_raw_work(HeldBack& held = HeldBack::usual(), Context* green = nullptr) noexcept;

/// The same for an allocation on a stream of `context` that is not capturing.
void bound_raw_work_in(Context& context) noexcept;

/// The same after a wait on the host, if work that may be over now has put a barrier off.
void make_overdue_barrier() noexcept;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

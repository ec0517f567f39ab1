#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/detail/function_ref.hpp>
#include <culvert/core/detail/process.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
class Timeout;
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// What later layers add to this layer's calls. Each is null until it has something to do.
struct Hooks {
  static constexpr char part[] = "Hooks";
  using Wait = FunctionRef<Result<void>()>;

  /// Is given a primary context that Culvert has just made active, before any other call can use
  /// it. Nothing runs there yet, so it may do what waits for running kernels.
  std::atomic<void (*)(Context&) noexcept> prepare_context{nullptr};

  /// Enqueues what the thread's `Replay`s hold back.
  std::atomic<void (*)()> enqueue_notes{nullptr};
  /// Waits for what those of other threads hold back for a device.
  std::atomic<void (*)(int device)> await_notes{nullptr};

  // `Device::synchronize`, in this order:
  std::atomic<Result<void> (*)(Context&, const Call&, Wait)> around_device_wait{nullptr};
  /// Waits for work that the driver leaves out.
  std::atomic<void (*)(Context&) noexcept> extend_device_wait{nullptr};

  std::atomic<std::size_t (*)() noexcept> pending_releases{nullptr};
  /// Without a `timeout` it may block.
  std::atomic<Result<void> (*)(const Timeout* timeout, const Call&)> collect{nullptr};

  /// Asked when a wait finds the work of a stream done, with the serial of its lane. Fails if that
  /// work was cut short.
  std::atomic<Result<void> (*)(std::uint64_t lane, const Call&)> check_results{nullptr};

  /// The same once all work in a context is done.
  std::atomic<Result<void> (*)(const Context&, const Call&)> check_all_results{nullptr};
  /// Is told that the lane `later` now waits for `earlier`, and so may use its results.
  std::atomic<void (*)(std::uint64_t earlier, std::uint64_t later) noexcept> pass_results{nullptr};

  /// The words that follow CUDA's own for a sticky error. May give none.
  std::atomic<std::string (*)()> explain_fault{nullptr};
};

CULVERT_DETAIL_LOCAL inline Hooks& hooks() noexcept { return process_part<Hooks>(); }

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

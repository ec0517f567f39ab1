#pragma once

// What is under a `Communicator`. Each of NCCL's ways to end one waits: for the other ranks, or for
// the graphs that captured it. So only a thread of the communicator's own makes those calls.

#include <culvert/core/detail/function_ref.hpp>
#include <culvert/core/detail/start_thread.hpp>
#include <culvert/core/timeout.hpp>
#include <culvert/interop/nccl_status.hpp>
#include <culvert/lifetime/detail/tracked.hpp>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Shared by a communicator's block and its thread, which aborts it at the first failure.
class Supervisor {
 public:
  Supervisor(Context& context, Timeout limit, Timeout connect_limit) noexcept
      : timeout(limit), connect_timeout_(connect_limit), context_(context) {}

  /// Null if the system has no thread to give.
  static std::shared_ptr<Supervisor> start(Context& context, Timeout limit, Timeout connect_limit) {
    pin_this_library();
    auto made = std::make_shared<Supervisor>(context, limit, connect_limit);
    std::thread thread;
    if (!try_start_thread(thread, [made] { made->run(); })) return {};
    thread.detach();
    return made;
  }

  /// The first failure. Never waits for NCCL.
  Result<void> status() {
    const std::scoped_lock lock{mutex_};
    return status_;
  }

  /// Has the communicator aborted, unless it has failed before. Gives the first failure.
  Error fail(const Error& error) {
    const std::scoped_lock lock{mutex_};
    if (status_) status_ = error;
    changed_.notify_all();
    return status_.error();
  }

  /// Waits until NCCL has done what a call that gave `status` began, which is only to connect and
  /// to enqueue. Any failure leaves the ranks out of step, and so aborts. Needs `calls`.
  Result<void> settle(ncclResult_t result, const Call& call) {
    const Deadline deadline{connect_timeout_.length()};
    for (bool first = true; result == ncclInProgress || (first && result == ncclSuccess);
         first = false) {
      CULVERT_DETAIL_TRY(status());
      if (!first && !deadline.pause()) {
        return fail(call.fail(cudaErrorTimeout, {"the other ranks have not answered after ",
                                                 to_string(connect_timeout_)}));
      }
      if (const ncclResult_t asked = ncclCommGetAsyncError(handle, &result)) result = asked;
    }
    if (result == ncclSuccess) return {};
    return fail(culvert::check(result, call.operation, call.where).error());
  }

  /// Has the communicator aborted if `fence` is not done in time.
  void expect(Ref<Fence> fence, const Call& call) {
    const std::scoped_lock lock{mutex_};
    pending_.push_back({std::move(fence), std::chrono::steady_clock::now(), call});
  }

  /// Has the communicator destroyed. Waits for that a short time, so that a process which is about
  /// to end has sent its last data.
  void release() noexcept {
    std::unique_lock lock{mutex_};
    released_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, 2 * grace, [this] { return ended_; });
  }

  /// After a failure NCCL's thread may still enqueue, until the abort has stopped it. That comes
  /// first in an abort, even one that a graph keeps from ending. Must not hold `calls`.
  void await_abort() {
    std::unique_lock lock{mutex_};
    changed_.wait_for(lock, grace, [this] { return ended_; });
  }

  /// Call it once NCCL has started, so that the end of the process waits for these threads before
  /// NCCL and CUDA are torn down.
  CULVERT_DETAIL_LOCAL static void guard_exit() {
    [[maybe_unused]] static const int registered = std::atexit([] {
      exit_state().has_begun = true;
      for (const Deadline limit{grace}; exit_state().busy != 0 && limit.pause();) {
      }
    });
  }

  const Timeout timeout;
  std::mutex calls;  ///< Held to use `handle`, after a look at `status`.
  ncclComm_t handle = nullptr;

 private:
  static constexpr std::chrono::seconds grace{2};

  struct Pending {
    Ref<Fence> fence;
    std::chrono::steady_clock::time_point since;
    Call call;
  };

  struct ExitState {
    std::atomic<int> busy{0};
    std::atomic<bool> has_begun{false};
  };
  CULVERT_DETAIL_LOCAL static ExitState& exit_state() noexcept {
    static constinit ExitState state;
    return state;
  }

  /// Runs `step`, unless the process is ending.
  static bool before_exit(FunctionRef<void()> step) {
    ++exit_state().busy;
    const bool allowed = !exit_state().has_begun && !process().exiting;
    if (allowed) step();
    --exit_state().busy;
    return allowed;
  }

  /// The work that an abort cuts short ends like any other, so nothing else would tell. The handler
  /// gets a thread of its own, since it may wait for that work.
  static void report(const Error& error) {
    std::thread thread;
    if (!try_start_thread(thread, [error] { before_exit([&] { report_error(error); }); }))
      return report_error(error);
    thread.detach();
  }

  void run() {
    const RelaxedScope relaxed;
    const auto inspect = [this] {
      if (const Result<void> healthy = look(); !healthy && status()) report(fail(healthy.error()));
    };
    while (rest()) {
      if (!before_exit(inspect)) return;
    }
    if (!before_exit([this] { end(); })) return;
    const std::scoped_lock lock{mutex_};
    pending_.clear();
    ended_ = true;
    changed_.notify_all();
  }

  /// False once it is time to end.
  bool rest() {
    std::unique_lock lock{mutex_};
    return !changed_.wait_for(lock, std::chrono::milliseconds{50},
                              [this] { return released_ || !status_; });
  }

  Result<void> look() {
    if (const std::unique_lock lock{calls, std::try_to_lock}; lock && handle != nullptr) {
      ncclResult_t result = ncclSuccess;
      if (ncclCommGetAsyncError(handle, &result) == ncclSuccess && result != ncclInProgress)
        CULVERT_DETAIL_TRY(culvert::check(result, "communication between ranks"));
    }
    for (std::unique_lock lock{mutex_}; !pending_.empty(); pending_.pop_front()) {
      const Pending oldest = pending_.front();
      lock.unlock();
      if (!oldest.fence->is_done()) {
        if (std::chrono::steady_clock::now() - oldest.since < timeout.length()) return {};
        return oldest.call.fail(cudaErrorTimeout, {"it is not done after ", to_string(timeout),
                                                   ", so the communicator was aborted"});
      }
      lock.lock();
    }
    return {};
  }

  void end() {
    // Whoever has the lock sees the failure and leaves, and no later caller uses the handle.
    std::unique_lock lock{calls};
    ncclComm* const comm = std::exchange(handle, nullptr);
    lock.unlock();
    ContextScope scope;
    if (comm == nullptr || !context_.is_alive() || scope.enter(context_.handle) != CUDA_SUCCESS)
      return;
    ncclResult_t result = status() ? ncclCommFinalize(comm) : ncclInternalError;
    for (const Deadline limit{grace}; result == ncclInProgress && limit.pause();)
      ncclCommGetAsyncError(comm, &result);
    result == ncclSuccess ? ncclCommDestroy(comm) : ncclCommAbort(comm);
  }

  const Timeout connect_timeout_;
  Context& context_;
  std::mutex mutex_;  ///< Guards what follows. Never held across a call of NCCL or CUDA.
  std::condition_variable changed_;
  Result<void> status_;
  std::deque<Pending> pending_;
  bool released_ = false;
  bool ended_ = false;
};

struct CommunicatorBlock final : Tracked {
  CommunicatorBlock(Context& home, std::shared_ptr<Supervisor> started) noexcept
      : Tracked(&home), supervisor(std::move(started)) {}
  ~CommunicatorBlock() { supervisor->release(); }

  /// NCCL frees memory, which waits for running kernels.
  Readiness poll() noexcept {
    const Readiness uses = await_uses();
    return uses == Readiness::ready ? Readiness::synchronizing : uses;
  }

  const std::shared_ptr<Supervisor> supervisor;
  int rank = 0;
  int ranks = 0;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// What is under a `Communicator`. Each of NCCL's ways to end one waits: for the other ranks, or for
// the graphs that captured it. So only a thread of the communicator's own makes those calls.

#include <culvert/core/detail/function_ref.hpp>
#include <culvert/core/detail/start_thread.hpp>
#include <culvert/core/timeout.hpp>
#include <culvert/interop/nccl_status.hpp>
#include <culvert/work/operation.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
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
    ++exit_state().sending;
    if (!try_start_thread(thread, [made] { made->run(); })) {
      --exit_state().sending;
      return {};
    }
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

  /// Runs `body`, which calls NCCL with `handle` and that stream, and waits until NCCL has enqueued
  /// the work. Unless that is captured, the communicator is aborted if it is not done in time.
  Result<void> enqueue(const StreamAccess& access, FunctionRef<Result<void>()> body) {
    const Call& call = access.call;
    if (access.stream == CU_STREAM_PER_THREAD)
      return call.invalid(
          {"NCCL enqueues from a thread of its own, so it cannot use the per-thread stream"});
    std::unique_lock lock{calls};
    CULVERT_DETAIL_TRY(status());
    auto& scope = thread_part<NcclScope>();
    const auto settle_all = [&, outer = scope.settle]() -> Result<void> {
      CULVERT_DETAIL_TRY(settle(ncclSuccess, call));
      return outer != nullptr ? (*outer)() : Result<void>{};
    };
    const FunctionRef<Result<void>()> waiter{settle_all};
    const Setting waiting{scope.settle, &waiter};
    const Result<void> outcome = body();
    const Result<void> settled = settle(ncclSuccess, call);
    lock.unlock();
    if (!settled) await_abort();
    const Result<void> expected = settled ? expect(access) : settled;
    return outcome ? expected : outcome;
  }

  /// Gives the handle for raw calls. NCCL crashes if one thread asks for a communicator's errors
  /// while another calls it, so from now on Culvert's own thread no longer asks.
  ncclComm_t give_out() {
    const std::scoped_lock lock{calls};
    is_given_out_ = true;
    return handle;
  }

  /// For the thread that uses the communicator: `status`, with the errors that Culvert's own thread
  /// may not ask for.
  Result<void> current_status() {
    if (const Result<void> healthy = ask(true); !healthy) return fail(healthy.error());
    return status();
  }

  /// Fails if an abort has cut work on that lane short, until the user has been told and has let go
  /// of the communicator.
  Result<void> check_results(std::uint64_t lane, const Call& call) {
    const std::scoped_lock lock{mutex_};
    if ((is_abandoned && has_told) || (!is_graph_spoiled_ && !spoiled_.contains(lane))) return {};
    return tell(spoiled_.contains(lane) ? "this stream's" : "a graph's", call);
  }

  /// The same for a wait for all of `context`, unless an earlier wait has told the user.
  Result<void> check_all_results(const Context& context, const Call& call) {
    const std::scoped_lock lock{mutex_};
    if (has_told || !has_spoiled() || &context.base() != &context_.base()) return {};
    return tell("a stream's", call);
  }

  /// Has the lane `later` share the fate of the work that `earlier` has so far.
  void pass_results(std::uint64_t earlier, std::uint64_t later) {
    const std::scoped_lock lock{mutex_};
    if (spoiled_.contains(earlier)) spoiled_.insert(later);
    const auto last =
        std::ranges::find(pending_.rbegin(), pending_.rend(), earlier, &Pending::lane);
    if (last != pending_.rend()) pending_.push_back({last->fence, later, last->since, last->call});
  }

  /// Whether `raw` is the handle, or was until an abort.
  [[nodiscard]] bool owns(ncclComm_t raw) {
    const std::scoped_lock lock{mutex_};
    return raw == first_handle && !released_;
  }
  /// Whether no call or wait has to know it any more.
  [[nodiscard]] bool is_past() {
    const std::scoped_lock lock{mutex_};
    return released_ && ended_ && (!has_spoiled() || has_told);
  }

  /// Has the communicator destroyed. Waits for that a short time.
  void release() noexcept {
    std::unique_lock lock{mutex_};
    released_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, 2 * grace, [this] { return ended_; });
  }

  /// Call it once NCCL has started. The end of the process then ends each communicator, which sends
  /// its last data, before NCCL and CUDA are torn down.
  CULVERT_DETAIL_LOCAL static void guard_exit() {
    static const long parent = process_id();
    [[maybe_unused]] static const int registered = std::atexit([] {
      if (process_id() != parent) return;  // A forked child has none of the threads.
      ExitState& state = exit_state();
      state.is_near = true;
      for (const Deadline limit{last_data_grace}; state.sending != 0 && limit.pause();) {
      }
      state.has_begun = true;
      for (const Deadline limit{grace}; state.busy != 0 && limit.pause();) {
      }
    });
  }

  const Timeout timeout;
  std::recursive_mutex calls;  ///< Held to use `handle`, after a look at `status`.
  ncclComm_t handle = nullptr;
  ncclComm_t first_handle = nullptr;      ///< Stays after an abort. Set before others can see this.
  std::atomic<bool> is_abandoned{false};  ///< No owner or graph is left.
  std::atomic<bool> has_told{false};      ///< A wait has given the failure.

 private:
  static constexpr std::chrono::seconds grace{2};
  static constexpr std::chrono::seconds last_data_grace{10};

  struct Pending {
    Ref<Fence> fence;
    std::uint64_t lane;
    std::chrono::steady_clock::time_point since;
    Call call;
  };

  struct ExitState {
    std::atomic<int> busy{0};
    std::atomic<int> sending{0};  ///< Communicators that may still have data to send.
    std::atomic<bool> is_near{false};
    std::atomic<bool> has_begun{false};
  };
  CULVERT_DETAIL_LOCAL static ExitState& exit_state() noexcept {
    static constinit ExitState state;
    return state;
  }

  // These need `mutex_`.

  [[nodiscard]] bool has_spoiled() const noexcept { return is_graph_spoiled_ || !spoiled_.empty(); }

  Error tell(const char* whose, const Call& call) {
    has_told = true;
    return call.fail(cudaErrorIllegalState,
                     {whose, " results are wrong, since its communicator was aborted: ",
                      status_.error().message()});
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

  /// After a failure NCCL's thread may still enqueue, until the abort has stopped it. That comes
  /// first in an abort, even one that a graph keeps from ending. Must not hold `calls`.
  void await_abort() {
    std::unique_lock lock{mutex_};
    changed_.wait_for(lock, grace, [this] { return ended_; });
  }

  Result<void> expect(const StreamAccess& access) {
    if (access.is_capturing()) {
      was_captured_ = true;
      return status();
    }
    const std::uint64_t lane = access.lane->serial;
    Ref<Fence> done;
    CULVERT_DETAIL_TRY(access.call(Fence::record(*access.context, access.stream, done)));
    const std::scoped_lock lock{mutex_};
    if (!status_) {
      spoiled_.insert(lane);  // The abort may have come before this work was known.
    } else {
      pending_.push_back({std::move(done), lane, std::chrono::steady_clock::now(), access.call});
    }
    return status_;
  }

  /// Notes the lanes whose work an abort will cut short. A graph may be launched on any stream,
  /// and unseen.
  void spoil_results() {
    std::unique_lock lock{mutex_};
    const std::deque<Pending> pending = pending_;
    lock.unlock();
    for (const Pending& work : pending) static_cast<void>(work.fence->is_done());
    lock.lock();
    is_graph_spoiled_ = was_captured_;
    for (const Pending& work : pending_) {
      if (!work.fence->is_known_done()) spoiled_.insert(work.lane);
    }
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
                              [this] { return released_ || !status_ || exit_state().is_near; });
  }

  /// NCCL's own verdict, if `given_out` is true of the handle and no call is under way.
  Result<void> ask(bool given_out) {
    const std::unique_lock lock{calls, std::try_to_lock};
    ncclResult_t result = ncclSuccess;
    if (!lock || handle == nullptr || is_given_out_ != given_out ||
        ncclCommGetAsyncError(handle, &result) != ncclSuccess || result == ncclInProgress) {
      return {};
    }
    return culvert::check(result, "communication between ranks");
  }

  Result<void> look() {
    CULVERT_DETAIL_TRY(ask(false));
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
    const bool is_healthy = status().has_value();
    fail(Call{"communication between ranks", Location::current()}.fail(
        cudaErrorIllegalState, {"the communicator has ended, as it does when the process exits"}));
    // Whoever has the lock sees the failure and leaves, and no later caller uses the handle.
    std::unique_lock lock{calls};
    ncclComm* const comm = std::exchange(handle, nullptr);
    lock.unlock();
    ContextScope scope;
    const bool is_usable =
        comm != nullptr && context_.is_alive() && scope.enter(context_.handle) == CUDA_SUCCESS;
    const bool has_closed = is_usable && is_healthy && close(comm);
    --exit_state().sending;
    if (!is_usable || has_closed) return;
    if (!is_healthy) spoil_results();
    ncclCommAbort(comm);
  }

  /// Sends what is left, and destroys `comm`. False if it must be aborted instead.
  static bool close(ncclComm_t comm) {
    ncclResult_t result = ncclCommFinalize(comm);
    for (const Deadline limit{grace}; result == ncclInProgress && limit.pause();)
      ncclCommGetAsyncError(comm, &result);
    if (result == ncclSuccess) ncclCommDestroy(comm);
    return result == ncclSuccess;
  }

  const Timeout connect_timeout_;
  Context& context_;
  std::atomic<bool> was_captured_{false};
  bool is_given_out_ = false;  ///< Under `calls`.
  std::mutex mutex_;           ///< Guards what follows. Never held across a call of NCCL or CUDA.
  std::condition_variable changed_;
  Result<void> status_;
  std::deque<Pending> pending_;
  std::set<std::uint64_t> spoiled_;  ///< The serials of the lanes whose results are wrong.
  bool is_graph_spoiled_ = false;
  bool released_ = false;
  bool ended_ = false;
};

struct CommunicatorBlock final : Tracked {
  CommunicatorBlock(Context& home, std::shared_ptr<Supervisor> started) noexcept
      : Tracked(&home), supervisor(std::move(started)) {}
  ~CommunicatorBlock() { supervisor->release(); }

  /// NCCL frees memory, which waits for running kernels.
  Readiness poll() noexcept {
    supervisor->is_abandoned = true;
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

#pragma once

// A lane is a stream as use tracking sees it.
//
// The driver crashes if one thread records on a stream while another begins or ends its capture. So
// only a *secluded* stream, which Culvert owns and whose handle it never gave out, is touched by
// calls that were not given it, and only outside Culvert's captures. Any other is *foreign*: each
// call that uses a buffer there leaves a fence, and releases go by that.

#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/watcher.hpp>
#include <culvert/lifetime/detail/cache.hpp>
#include <culvert/lifetime/detail/sweep.hpp>

#include <atomic>
#include <mutex>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

/// A reference held by someone who may still enqueue on the lane. A buffer's reference is not one.
class LaneUser {
 public:
  LaneUser() = default;
  explicit LaneUser(Ref<Lane> lane) noexcept;
  LaneUser(const LaneUser& other) noexcept;
  LaneUser(LaneUser&& other) noexcept : lane_(std::exchange(other.lane_, nullptr)) {}
  LaneUser& operator=(LaneUser other) noexcept;
  CULVERT_DETAIL_HOT ~LaneUser() {
    if (lane_ != nullptr) leave();
  }

  [[nodiscard]] Lane* get() const noexcept { return lane_; }

 private:
  void leave() noexcept;

  Lane* lane_ = nullptr;  ///< Holds a reference.
};

class Lane final : public Listed {
 public:
  /// Lets a call that was not given a secluded stream use it without a lock, as for calling a
  /// user's resource. A capture, and giving the handle out, wait for the visit to end.
  class Visit {
   public:
    explicit Visit(Lane& lane) noexcept;
    ~Visit();
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

    /// False if the stream is foreign or being captured.
    explicit operator bool() const noexcept { return lane_ != nullptr; }

   private:
    Lane* lane_ = nullptr;
  };

  /// Takes `handle` over.
  static Ref<Lane> own(Context& home, CUstream handle, unsigned flags, int priority);

  Lane(Context& home, CUstream handle, unsigned stream_flags, int stream_priority);
  /// A borrowed lane.
  Lane(Context& home, unsigned long long stream_id);
  ~Lane();

  Readiness poll() noexcept;

  [[nodiscard]] bool is_owned() const noexcept { return context != nullptr; }
  [[nodiscard]] bool is_foreign() const noexcept { return exposure_ != Exposure::secluded; }
  [[nodiscard]] bool may_be_capturing() const noexcept { return is_foreign() || captures_ != 0; }

  // For calls that were given the stream. `handle` is the handle that the call was given.

  /// Makes an owned stream foreign, for good.
  void expose() noexcept;
  /// Like `expose`, when the user gets the handle and so may enqueue raw work at any time.
  void give_out() noexcept {
    expose();
    is_given_out.store(true, std::memory_order_relaxed);
    has_unseen_work.store(true, std::memory_order_relaxed);
  }

  [[nodiscard]] CULVERT_DETAIL_HOT bool is_capturing() const noexcept {
    return may_be_capturing() && ask_if_capturing();
  }

  /// Call it before Culvert puts the stream into a capture. Until the matching `leave_capture`,
  /// calls that were not given the stream leave it alone. After a failure, skip `leave_capture`.
  CUresult enter_capture() noexcept;
  void leave_capture() noexcept { --captures_; }

  /// Counts work that was just enqueued. `tracked` says whether it uses any block.
  CULVERT_DETAIL_HOT void note_work(CUstream handle, bool tracked) noexcept {
    // In this order: either `expose` sees the tick, or this sees the exposure.
    if (tracked || !is_foreign()) ++clock->issued;
    if (is_foreign()) note_foreign_work(handle, tracked);
  }

  /// Counts work on an owned stream where no fence can follow it, as in a host callback.
  void note_unfenced_work() noexcept;

  /// Gives a fence behind the allocation just made and its first contents, or null if all is done.
  /// On a secluded stream it is recorded only when more work follows or another stream asks.
  CUresult mark_birth(Ref<Fence>& birth) noexcept;

  // For any call.

  /// Records the birth fence that `mark_birth` handed out unrecorded, if there is one.
  [[nodiscard]] CULVERT_DETAIL_HOT CUresult seal_births() noexcept {
    return births_open_.load(std::memory_order_acquire) ? seal_open_births() : CUDA_SUCCESS;
  }

  /// The fence behind the last tracked work on a foreign stream. Null if none can be had now.
  [[nodiscard]] Ref<Fence> last_fence() noexcept;

  /// Gives a fence behind all uses so far, and its tick. False if none can be had now.
  [[nodiscard]] bool cover(Wait& wait) noexcept;

  /// Queues `block`, which is being polled, on the clock, unless all uses so far are done. False if
  /// no fence can be had now. `returnable` chooses `Clock::returns`.
  [[nodiscard]] bool hold(Block& block, bool returnable) noexcept;

  /// Whether the stream has no work, as far as can be told. If so, synchronizes with it, which is
  /// how a pool learns that the frees on it are done. Needs relaxed capture mode.
  [[nodiscard]] bool observe_if_idle() noexcept;

  /// Called when an owned stream's last `LaneUser` goes, so that nobody can enqueue on it any more.
  void end() noexcept;

  Context& stream_context;
  CUstream stream = nullptr;  ///< Null if borrowed or released.
  const unsigned flags = 0;
  const int priority = 0;
  const unsigned long long id = 0;  ///< Of a borrowed stream.
  const Ref<Clock> clock;
  std::atomic<int> users{0};
  std::atomic<int> open_enqueues{0};
  std::atomic<int> keepers{0};  ///< References from blocks found only by address.
  /// An owned stream may have work that no fence follows. Once its handle is given out, that stays
  /// so.
  std::atomic<bool> has_unseen_work{false};
  std::atomic<bool> is_given_out{false};
  std::atomic<bool> has_frees{false};  ///< Memory was freed on it since `observe_if_idle`.
  std::atomic<Cache*> cache{nullptr};  ///< Its shelf. Holds a reference.
  std::mutex mutex;                    ///< Held to record its fences.
  /// Library handles bound to this stream, which its captures keep. Not owning; under `mutex`.
  List<Block*> companions;
  Lane* next_borrowed = nullptr;
  std::atomic<Attachment*> watched{nullptr};  ///< Holds a reference.

 private:
  enum class Exposure : unsigned char {
    secluded,
    fenced,    ///< `latest_` follows all tracked work.
    unfenced,  ///< `latest_` may not, until the next call that is given the stream.
  };

  [[nodiscard]] bool ask_if_capturing() const noexcept;
  void note_foreign_work(CUstream handle, bool tracked) noexcept;
  CUresult seal_open_births() noexcept;
  void await_visitors() const noexcept;
  /// Takes `mutex`, unless its holder seems to be waiting for room in the stream's queue.
  std::unique_lock<std::mutex> lock_briefly() noexcept;

  // These need `mutex`.
  CUresult mark(CUstream handle) noexcept;
  CUresult seal() noexcept;
  bool cover_locked(Wait& wait) noexcept;

  std::atomic<Exposure> exposure_{Exposure::secluded};
  std::atomic<bool> exposed_{false};  ///< `expose` has finished.
  std::atomic<bool> births_open_{false};
  std::atomic<int> captures_{0};
  std::atomic<int> visitors_{0};
  Ref<Fence> birth_;
  Ref<Fence> latest_;
  Tick marked_ = 0;  ///< The tick that `latest_` follows.
};

/// All lanes of the process.
struct Lanes : Roster {
  static constexpr Part part = Part::lanes;
  struct alignas(64) Bucket {
    std::mutex mutex;
    Lane* first = nullptr;  ///< Each holds a reference.
  };
  Bucket borrowed[64];  ///< By stream id, which unlike the handle is never reused.
};

Result<Context*> context_of(CUstream stream, const Call& call);

/// The lane of a stream that is not capturing.
Result<LaneUser> borrow_lane(CUstream stream, const Call& call);

/// Forgets the borrowed lanes that no block, user or sweep refers to.
void forget_unused_lanes() noexcept;

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/borrowed_lanes.ipp>
#include <culvert/lifetime/detail/lane.ipp>
#endif

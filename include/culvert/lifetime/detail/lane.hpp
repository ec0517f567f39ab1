#pragma once

// A lane is a stream as use tracking sees it.
//
// The driver crashes if one thread records on a stream while another begins or ends its capture. So
// only an *exclusive* stream, which Culvert owns and whose handle it never gave out, is touched by
// calls that were not given it, and only outside Culvert's captures. Any other is *foreign*: each
// call that uses a buffer there leaves a fence, and releases go by that. Raw work on a foreign
// stream may use its buffers until they are destroyed, so their memory waits for a tick after that.

#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/turnstile.hpp>
#include <culvert/lifetime/detail/cache.hpp>
#include <culvert/lifetime/detail/clock.hpp>
#include <culvert/lifetime/detail/sweep.hpp>
#include <culvert/lifetime/detail/wait_watcher.hpp>

#include <atomic>
#include <mutex>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class OwnedLane;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final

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

/// An `OwnedLane` or a `BorrowedLane`. `handle` is always the one that the call was given.
class Lane : public Listed {
 public:
  /// Null if the stream is borrowed.
  [[nodiscard]] virtual OwnedLane* owned() noexcept = 0;
  [[nodiscard]] virtual bool is_foreign() const noexcept = 0;

  // For calls that were given the stream, outside a capture.

  /// Counts work that was just enqueued. `tracked` says whether it uses any block.
  virtual void note_work(CUstream handle, bool tracked) noexcept = 0;
  /// Counts tracked work, and leaves its fence to a later call: see `unfenced_until`.
  void owe_fence() noexcept {
    const Tick tick = ++clock->issued;
    for (Tick known = unfenced_until;
         known < tick && !unfenced_until.compare_exchange_weak(known, tick);) {
    }
  }

  /// Counts such work too, and gives the position behind it.
  CUresult mark_end(CUstream handle, Position& end) noexcept;
  /// Gives a fence behind the allocation just made and its first contents, or null if all is done.
  virtual CUresult get_ready_fence(Ref<Fence>& ready_fence) noexcept = 0;

  // The driver fails or crashes if one thread queries a stream while another launches a graph on
  // it. These keep the two apart.

  /// Runs the driver's call that launches or uploads a graph.
  template <class Send>
  CUresult send_graph(const Send& call) noexcept {
    graph_launches_.enter();
    const CUresult status = call();
    graph_launches_.leave();
    return status;
  }
  /// `cuStreamQuery`. A launch that is being made counts as work.
  CUresult query(CUstream handle) noexcept;

  // For any call.

  /// Called when the last `LaneUser` goes.
  virtual void end() noexcept = 0;
  /// Records the fence that `get_ready_fence` handed out unrecorded, if there is one.
  [[nodiscard]] virtual CUresult record_ready_fences() noexcept = 0;
  /// Whether a fence has been recorded, or the host has waited, at or after `tick`.
  [[nodiscard]] bool has_marked(Tick tick) noexcept;
  /// Gives the position behind all uses so far. False if none can be had now. If the context turns
  /// out to be lost, `user` is marked as faulted.
  [[nodiscard]] bool cover(Position& last, Block* user = nullptr) noexcept;
  /// Asks whether the latest fence is done. Records none.
  void ask_latest() noexcept;
  /// Queues `block`, which is being polled, on the clock, unless all uses so far are done. False if
  /// no fence can be had now. `returnable` chooses `Clock::returns`. Raw work may use the block
  /// before `raw_until`.
  [[nodiscard]] bool hold(Block& block, bool returnable, Tick raw_until = 0) noexcept;
  /// Whether the stream has no work, as far as can be told. If so, synchronizes with it, which is
  /// how a pool learns that the frees on it are done. Needs relaxed capture mode.
  [[nodiscard]] virtual bool observe_if_idle() noexcept = 0;

  const std::uint64_t serial = next_serial();  ///< Names it in its positions.
  Context& stream_context;
  const Ref<Clock> clock;
  std::atomic<int> users{0};
  std::atomic<int> open_enqueues{0};
  /// The tick of the last work that left its fence to the end of an `Enqueue`.
  std::atomic<Tick> unfenced_until{0};
  std::atomic<int> keepers{0};         ///< References from blocks found only by address.
  std::atomic<Cache*> cache{nullptr};  ///< Its shelf. Holds a reference.
  std::mutex mutex;                    ///< Held to record its fences.
  /// Library handles bound to this stream, which its captures keep. Not owning; under `mutex`.
  List<Block*> bound_handles;
  std::atomic<Attachment*> watched{nullptr};  ///< Holds a reference.

 protected:
  /// `released_in` is null if the stream is borrowed.
  Lane(Context& home, Context* released_in);
  ~Lane();

  /// Leaves a fence behind tracked work on a foreign stream, or else waits for that work.
  void fence_work(CUstream handle) noexcept;
  /// Whether `latest_` is passed. False while another thread is recording it.
  [[nodiscard]] bool has_passed_latest() noexcept;

  // These need `mutex`.
  /// Moves `latest_` behind all work so far.
  CULVERT_DETAIL_INLINE virtual CUresult mark(CUstream handle) noexcept;
  /// The same for a call that was not given the stream, unless `latest_` follows all tracked work
  /// already. `CUDA_ERROR_NOT_READY` if it may not touch the stream now.
  virtual CUresult mark_if_behind() noexcept = 0;
  [[nodiscard]] virtual bool is_fenced() const noexcept = 0;

  Position latest_;

 private:
  /// Takes `mutex`, unless its holder seems to be waiting for room in the stream's queue.
  std::unique_lock<std::mutex> lock_briefly() noexcept;
  bool cover_locked(Position& last, Block* user) noexcept;

  Turnstile graph_launches_;
};

/// A stream that Culvert knows only during the calls that are given it. It is always foreign.
class BorrowedLane final : public Lane {
 public:
  BorrowedLane(Context& home, unsigned long long stream_id) : Lane(home, nullptr), id(stream_id) {}

  [[nodiscard]] OwnedLane* owned() noexcept override { return nullptr; }
  [[nodiscard]] bool is_foreign() const noexcept override { return true; }
  CULVERT_DETAIL_INLINE void note_work(CUstream handle, bool tracked) noexcept override;
  CULVERT_DETAIL_INLINE CUresult get_ready_fence(Ref<Fence>& ready_fence) noexcept override;
  void end() noexcept override {}
  [[nodiscard]] CUresult record_ready_fences() noexcept override { return CUDA_SUCCESS; }
  [[nodiscard]] CULVERT_DETAIL_INLINE bool observe_if_idle() noexcept override;

  const unsigned long long id;  ///< Unlike the handle, it is never reused.
  BorrowedLane* next_in_bucket = nullptr;

 private:
  CUresult mark_if_behind() noexcept override { return CUDA_SUCCESS; }
  [[nodiscard]] bool is_fenced() const noexcept override { return true; }
};

/// All lanes of the process.
struct Lanes : BlockList {
  static constexpr char part[] = "Lanes";

  /// Says so if the settings ask for checks that the program lacks.
  Lanes() noexcept;

  struct alignas(64) Bucket {
    std::mutex mutex;
    BorrowedLane* first = nullptr;  ///< Each holds a reference.
  };
  Bucket borrowed[64];  ///< By stream id.

  std::mutex ordered_mutex;
  List<CUstream> ordered;  ///< The handles of ordered streams that were given out, while they last.
};

/// Whether a handle that a call was given is that of an ordered stream.
bool is_ordered_handle(CUstream stream) noexcept;

Result<Context*> context_of(CUstream stream, const Call& call);

/// The lane of a stream that is not capturing.
Result<LaneUser> borrow_lane(CUstream stream, const Call& call);

/// Forgets the borrowed lanes that no block, user or sweep refers to.
void forget_unused_lanes() noexcept;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/lane.ipp>
#endif

#pragma once

#include <culvert/core/detail/float_kind.hpp>
#include <culvert/core/detail/function_ref.hpp>
#include <culvert/core/detail/list.hpp>
#include <culvert/lifetime/detail/lane.hpp>
#include <culvert/lifetime/detail/reclaim.hpp>

#include <atomic>
#include <mutex>
#include <span>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Where a block's memory lives. `unknown` is for blocks that are not buffers.
enum class Residence : unsigned char { unknown, device, pinned, managed, pageable };

struct Anchor;

/// A block that knows which lanes used it, and outlives their work. Using it again on a lane that
/// it knows writes nothing, so threads can share it freely.
class Tracked : public Block {
  struct Cells {
    std::atomic<Lane*> lanes[8]{};  ///< Each holds a reference. Readers only compare them.
    std::atomic<Cells*> more{nullptr};
  };

 public:
  /// What few blocks need: lanes besides `home`, and the ends of the `Enqueue`s that used it.
  struct History {
    Cells cells;
    Cells keepers;  ///< Lanes that keep it alive, but were not given it.
    std::mutex mutex;
    std::size_t room = 48;  ///< Finished lanes are evicted only once there are this many.
    unsigned long long newest_evicted = 0;  ///< The highest id among the evicted lanes.
    LastUses scopes;                        ///< The `Enqueue`s on ordinary streams.
    LastUses ordered_scopes;                ///< The others, which only those wait for in this way.
    std::size_t scopes_room = 8;            ///< The passed ones are forgotten once there are more.
    Ref<Attachment> table;

    // For `free_joined`, once it is parked:
    std::atomic<std::uint64_t> heir{0};  ///< The serial of its home, if that may free it early.
    int unjoined = 0;                    ///< Its waits for other lanes. Under `Parked::mutex`.
    void (*give_back)(Tracked&, CUstream) noexcept = nullptr;

    Ref<Attachment> watched;  ///< Under the watcher's lock.
  };

  using Block::Block;

  Readiness poll() noexcept { return await_uses(); }

  /// Whether a use on `lane` has been noted, so that further uses there need no tracking. The
  /// caller is a `LaneUser`.
  [[nodiscard]] CULVERT_DETAIL_HOT bool knows(const Lane& lane) const noexcept {
    return &lane == home() || has_met(lane);
  }

  /// Whether kernels in `user` might not reach the block's memory. `check_reach` then decides.
  [[nodiscard]] CULVERT_DETAIL_HOT bool is_remote(const Context& user) const noexcept {
    return has_device_alias ||
           (context != &user && residence == Residence::device && context->device != user.device);
  }

  /// Notes a use on `lane`, whose handle is `stream`. The first waits for the allocation.
  [[nodiscard]] CUresult use_on(Lane& lane, CUstream stream) {
    return knows(lane) ? CUDA_SUCCESS : first_use_on(lane, stream);
  }

  /// Whether the block is already kept alive for the work on `lane`. The caller is a `LaneUser`.
  [[nodiscard]] bool is_kept_by(const Lane& lane) const noexcept {
    return &lane == home() || has_met(lane, &History::keepers) || has_met(lane);
  }

  /// Keeps the block alive for work on `lane` that may use it. Does not wait for the allocation.
  void keep_for(Lane& lane) { remember(lane, &History::keepers); }

  /// The same, for work on `stream` that has its address. The first waits for the allocation.
  [[nodiscard]] CUresult find_on(Lane& lane, CUstream stream) {
    return is_kept_by(lane) ? CUDA_SUCCESS : first_use_on(lane, stream, &History::keepers);
  }

  /// The lane that it was allocated on, if the allocation was stream-ordered.
  [[nodiscard]] Lane* home() const noexcept { return home_.load(std::memory_order_relaxed); }
  /// Only while nobody else has a reference.
  void set_home(Lane* lane) noexcept;

  /// The fences that a first use must wait for. Call `record_ready_fences` first, which records
  /// them.
  [[nodiscard]] std::span<const Ref<Fence>> ready_fences() const noexcept {
    if (is_spare.load(std::memory_order_acquire)) return {};
    return held_ready_fences != nullptr
               ? held_ready_fences->view()
               : std::span<const Ref<Fence>>{&ready_fence, ready_fence ? 1U : 0U};
  }
  [[nodiscard]] CUresult record_ready_fences() const noexcept {
    return home() != nullptr ? home()->record_ready_fences() : CUDA_SUCCESS;
  }

  /// Only while nobody else has a reference.
  [[nodiscard]] bool used_only_at_home() const noexcept;

  /// Lets go of the lanes whose work is done, or is ahead of what its home is given next. Only
  /// while nobody else has a reference.
  void forget_joined_lanes() noexcept;

  /// Call it when raw work on its home can no longer be given it. Only the first call counts.
  void expect_raw_work() noexcept {
    const Lane* const lane = home();
    if (raw_until == 0 && lane != nullptr && lane->is_foreign() && !lane->clock->is_ended)
      raw_until = lane->clock->next_tick();
  }

  History& history();

  /// Calls `visit`, under the lock of the history, for each lane that may still use the block.
  void each_lane(FunctionRef<void(Lane&)> visit);

  // Set before the block is shared.
  /// Behind its allocation and its first contents. Null if those are done.
  Ref<Fence> ready_fence;
  /// The ready fences of the blocks that it holds.
  const List<Ref<Fence>>* held_ready_fences = nullptr;
  Anchor* anchor = nullptr;  ///< For its views.
  Residence residence = Residence::unknown;
  FloatKind number{};             ///< Of a buffer's elements.
  bool has_device_alias = false;  ///< Host memory that a GPU may know by another address.
  bool is_proxy = false;          ///< It is a `Proxy`.
  bool is_flag = false;           ///< Streams and the host signal through it.
  bool is_index_watched = false;  ///< The race check wants to know of the host's indexing.
  /// Raw work on any stream may use it, so that its memory goes back only behind a barrier.
  std::atomic<bool> has_unseen_users{false};
  /// It is on a shelf, or is being given its next owner. Only a stale address leads to it.
  std::atomic<bool> is_spare{false};
  std::atomic<bool> has_table{false};  ///< See `Table`.
  /// It outlived a capture in which it shares memory with earlier temporaries, and the graph has
  /// not been launched. What is written to it now would be lost.
  std::atomic<bool> awaits_launch{false};
  /// It was made in a round on this stream, which still holds back its first contents.
  std::atomic<CUstream> noted_for{nullptr};
  Tick raw_until = 0;         ///< A tick of its home that is behind all raw work on it, or zero.
  Ref<Attachment> temporary;  ///< Set if it was made in a capture: see `Temporaries`.
  std::uint64_t serial = 0;   ///< Tells allocations apart. Unlike an address, it is never reused.

  /// The stream to free it on, once `free_in_order` has taken it from its home clock's `returns`.
  CUstream returning_on = nullptr;
  CUcontext returning_in = nullptr;  ///< That stream's. A default stream's handle depends on it.

 protected:
  ~Tracked();

  /// For `poll`. Queues the block on each lane that may still use it and lets go of the lanes. Says
  /// `ready` once no use is pending. `returnable` is for memory that only its home used: see
  /// `free_in_order`.
  [[nodiscard]] Readiness await_uses(bool returnable = false) noexcept;

  /// Blocks until the uses on lanes other than `home` are done, and forgets those. False if some
  /// cannot be waited for now. Only while nobody else has a reference.
  [[nodiscard]] bool block_on_uses() noexcept;

  /// Readies a block that has no reference and no lane but `home` for reuse.
  void forget_past() noexcept;

  /// `share_wait`, for the streams that Culvert does not know.
  [[nodiscard]] bool share_barrier() noexcept;

 private:
  [[nodiscard]] bool has_met(const Lane& lane,
                             Cells History::* list = &History::cells) const noexcept;
  void remember(Lane& lane, Cells History::* list);

  template <class Visit>
  void each_cell(Visit&& visit) const {
    History* const past = history_.load(std::memory_order_acquire);
    if (past == nullptr) return;
    Cells* const lists[] = {&past->cells, &past->keepers};
    for (Cells* cells : lists) {
      for (; cells != nullptr; cells = cells->more) {
        for (std::atomic<Lane*>& cell : cells->lanes) visit(cell);
      }
    }
  }

  /// Lets go of the finished lanes that nobody enqueues on, so that a long-lived block does not
  /// collect every stream that it ever met. Returns how many lanes are left.
  std::size_t evict_unused(List<Ref<Block>>& evicted);

  /// Takes over the reference that `cell`, which has been emptied, had to `lane`.
  Ref<Lane> vacate(const std::atomic<Lane*>& cell, Lane* lane) const noexcept;

  CUresult first_use_on(Lane& lane, CUstream stream, Cells History::* list = &History::cells);

  std::atomic<Lane*> home_{nullptr};  ///< Holds a reference.
  std::atomic<History*> history_{nullptr};
};

/// Stands for other blocks, which may change. Admitting a proxy admits those blocks instead.
struct Proxy : Tracked {
  using Resolve = void (*)(Proxy&, List<Ref<Block>>& tracked);

  Proxy(Context* owner, Resolve how) noexcept : Tracked(owner), resolve(how) { is_proxy = true; }

  const Resolve resolve;
  /// Counts the open `Enqueue`s that have admitted it. Their work may use any block that it stands
  /// for meanwhile, so a block that it stops standing for goes into `replaced`.
  std::atomic<int> scopes{0};
  std::mutex mutex;
  List<Ref<Block>> replaced;  ///< Under `mutex`.

  /// Called by each of the `scopes` at its end, after it has admitted the proxy a last time.
  void leave_scope() noexcept;

 protected:
  ~Proxy() = default;
};

/// Keeps any object until the work that it was admitted to has finished.
template <class T>
struct Holder final : Tracked {
  explicit Holder(T object, Context* home = nullptr, bool may_block = false)
      : Tracked(home), held(std::move(object)), blocks(may_block) {}

  /// With `blocks`, assume that the destructor synchronizes the device: a library does not say.
  Readiness poll() noexcept {
    const Readiness uses = await_uses();
    return uses == Readiness::ready && blocks ? Readiness::synchronizing : uses;
  }

  T held;
  const bool blocks;
};

/// Frees, in the order of the stream, up to `most` buffers that wait for it alone. For calls that
/// were given the stream, outside a capture. Says whether there was any.
bool free_in_order(Lane& lane, CUstream stream, std::size_t most) noexcept;

/// For the same calls, once the stream waits for `earlier` up to `tick`. Frees in its order the
/// memory of its own that was parked only for such work. The empty blocks stay parked.
void free_joined(Lane& lane, CUstream stream, Clock& earlier, Tick tick) noexcept;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/tracked.ipp>
#endif

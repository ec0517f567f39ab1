#pragma once

// What Culvert knows about a capture, whoever began it, and later what the graph keeps alive.

#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/tracked.hpp>

#include <atomic>
#include <mutex>

namespace culvert::detail {

class CaptureState;

/// The captures that work may still be enqueued in. Not owning.
struct Captures {
  static constexpr Part part = Part::captures;
  std::recursive_mutex mutex;
  List<CaptureState*> open;
};

/// Makes `graph`, its clones and its executables hold `block` until their last launch is done.
/// It adds about as much again to the host's cost of each launch, so `GraphExec` tracks its own.
inline CUresult tie_to_graph(Block& block, CUgraph graph) noexcept {
  const auto on_destroy = [](void* held) {
    const CallbackScope callback;
    static_cast<Block*>(held)->drop();
    --process().user_objects;
  };
  CUuserObject object = nullptr;
  CUresult status =
      driver().UserObjectCreate(&object, &block, on_destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (status != CUDA_SUCCESS) return status;
  block.retain();
  ++process().user_objects;
  status = driver().GraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (status != CUDA_SUCCESS) driver().UserObjectRelease(object, 1);
  return status;
}

class CaptureState final : public Block {
 public:
  enum class Origin : unsigned char { culvert, foreign };

  /// `outer` is the capture of which this is a conditional body.
  CaptureState(Origin began_by, cuuint64_t capture_id, Ref<CaptureState> outer = {})
      : origin(began_by), id(capture_id), parent(std::move(outer)) {
    auto& captures = process().parts.get<Captures>();
    const std::scoped_lock lock{captures.mutex};
    captures.open.push_back(this);
  }
  ~CaptureState() override { close(); }

  /// Null if Culvert has not met that capture.
  static Ref<CaptureState> find(cuuint64_t capture_id) {
    auto& captures = process().parts.get<Captures>();
    const std::scoped_lock lock{captures.mutex};
    for (std::size_t i = captures.open.size(); i-- != 0;) {
      CaptureState* const state = captures.open[i];
      if (state->id == capture_id && state->try_retain()) return Ref<CaptureState>::adopt(state);
    }
    return {};
  }

  /// The state of a running capture, made now if someone else began it.
  static CUresult join(cuuint64_t capture_id, CUgraph graph, Ref<CaptureState>& state) {
    const std::scoped_lock lock{process().parts.get<Captures>().mutex};
    state = find(capture_id);
    if (state) return CUDA_SUCCESS;
    auto made = make_block<CaptureState>(Origin::foreign, capture_id);
    const CUresult status = tie_to_graph(*made, graph);
    if (status == CUDA_SUCCESS) {
      state = std::move(made);
    } else {
      made->close();
    }
    return status;
  }

  void close() noexcept {
    auto& captures = process().parts.get<Captures>();
    const std::scoped_lock lock{captures.mutex};
    captures.open.erase(this);
  }

  CaptureState& root() noexcept { return parent ? parent->root() : *this; }

  /// Says whether `block` is new here.
  bool keep(Block& block) {
    CaptureState& top = root();
    const std::scoped_lock lock{top.mutex_};
    std::size_t low = 0;
    for (std::size_t high = top.kept_.size(); low < high;) {
      const std::size_t middle = (low + high) / 2;
      if (address_of(top.kept_[middle].get()) < address_of(&block)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    if (low < top.kept_.size() && top.kept_[low].get() == &block) return false;
    top.kept_.insert(low, Ref<Block>{&block});
    return true;
  }

  /// Keeps `block`, and sees to it that no launch of the graph overtakes its allocation.
  Result<void> use(Tracked& block, CUstream stream, const Call& call) {
    CULVERT_TRY(call(block.seal_births()));
    const bool first = keep(block);
    CaptureState& top = root();
    for (const Ref<Fence>& birth : block.births()) {
      if (top.origin == Origin::foreign) {
        // Culvert will not see the launches, so the graph itself must wait.
        if (birth->is_done()) continue;
        if (parent) {
          return call.fail(
              cudaErrorNotReady,
              {"a conditional body in someone else's capture cannot wait for a buffer's "
               "allocation: synchronize the buffer's stream before the capture"});
        }
        CULVERT_TRY(call(birth->hold_back(stream, CU_EVENT_WAIT_EXTERNAL)));
      } else if (first) {
        const std::scoped_lock lock{top.mutex_};
        top.births_.push_back(birth);
      }
    }
    return {};
  }

  /// Keeps the library handles that are bound to `lane`.
  void keep_companions(Lane& lane) {
    List<Ref<Block>> alive;
    {
      const std::scoped_lock lock{lane.mutex};
      for (Block* block : lane.companions) {
        if (block->try_retain()) alive.push_back(Ref<Block>::adopt(block));
      }
    }
    for (const Ref<Block>& block : alive) keep(*block);
  }

  /// CUDA refers to an event that was recorded in a capture until that ends, so it must not be
  /// reused before.
  void reserve(Ref<Fence> fence) {
    const std::scoped_lock lock{mutex_};
    reserved_.push_back(std::move(fence));
  }

  /// Work is missing from the graph. The first cause stays.
  void note_failure(const Error& error) {
    if (parent) parent->note_failure(error);
    const std::scoped_lock lock{mutex_};
    if (outcome_) outcome_ = error;
  }
  Result<void> outcome() {
    const std::scoped_lock lock{mutex_};
    return outcome_;
  }

  void note_fork(CUstream stream) {
    const std::scoped_lock lock{mutex_};
    forks_ += text({forks_.empty() ? "" : ", ", static_cast<const void*>(stream)});
  }
  std::string forks() {
    const std::scoped_lock lock{mutex_};
    return forks_;
  }

  /// Stops the capture from ending. False if it is ending already.
  [[nodiscard]] bool pin() noexcept {
    int pins = pins_;
    while (pins >= 0 && !pins_.compare_exchange_weak(pins, pins + 1)) {
    }
    return pins >= 0;
  }
  void unpin() noexcept { --pins_; }
  /// Refuses all later pins. False while there is one.
  [[nodiscard]] bool begin_ending() noexcept {
    int none = 0;
    return pins_.compare_exchange_strong(none, -1) || none < 0;
  }

  // Once the capture has ended:
  [[nodiscard]] std::span<const Ref<Fence>> births() const noexcept { return births_.view(); }
  [[nodiscard]] bool keeps_nothing() const noexcept { return kept_.empty(); }

  const Origin origin;
  const cuuint64_t id;
  const Ref<CaptureState> parent;
  std::atomic<bool> prioritized{false};  ///< A launch asked for a priority of its own.
  std::atomic<bool> abandoned{false};    ///< Its `Capture` is gone.
  /// A conditional body was invalidated, after which destroying the graph crashes the driver.
  std::atomic<bool> damaged{false};

 private:
  std::mutex mutex_;
  List<Ref<Block>> kept_;  ///< Sorted by address.
  List<Ref<Fence>> births_;
  List<Ref<Fence>> reserved_;
  Result<void> outcome_;
  std::string forks_;
  std::atomic<int> pins_{0};
};

}  // namespace culvert::detail

#pragma once

#include <culvert/core/detail/lane.hpp>
#include <culvert/core/detail/list.hpp>

#include <atomic>
#include <mutex>
#include <span>

namespace culvert::detail {

/// The end of an `Enqueue` that read or wrote a buffer.
struct Mark {
  Ref<Lane> lane;
  Ref<Fence> fence;
};

/// Where a block's memory lives. `unknown` is for blocks that are not buffers.
enum class Residence : unsigned char { unknown, device, pinned, managed, pageable };

/// A block that knows which lanes used it, and outlives their work. Using it again on a lane that
/// it knows writes nothing, so threads can share it freely.
class Tracked : public Block {
  struct Slots {
    std::atomic<Lane*> lanes[8]{};  ///< Each holds a reference. Readers only compare them.
    std::atomic<Slots*> more{nullptr};
    ~Slots() { delete more.load(); }
  };

 public:
  /// What few blocks need: lanes besides `home`, and the marks of `Enqueue`s.
  struct History {
    Slots slots;
    std::mutex mutex;
    List<Ref<Fence>> fences;  ///< Stand for lanes that are no longer in `slots`.
    List<Mark> writes;
    List<Mark> reads;
  };

  using Block::Block;
  ~Tracked() override {
    History* const history = history_.load(std::memory_order_relaxed);
    if (history != nullptr) each_slot(*history, [](auto& slot) { Ref<Lane>::adopt(slot.load()); });
    delete history;
  }

  Readiness poll() noexcept override { return is_idle() ? Readiness::ready : Readiness::waiting; }

  /// Whether a use on `lane` has been noted, and so another needs nothing. The caller is a
  /// `LaneUser`.
  [[nodiscard]] CULVERT_DETAIL_HOT bool knows(const Lane& lane) const noexcept {
    if (&lane == home.get()) return true;
    if (const History* history = history_.load(std::memory_order_acquire)) {
      for (const Slots* slots = &history->slots; slots != nullptr; slots = slots->more) {
        for (const auto& slot : slots->lanes) {
          if (slot.load() == &lane) return true;
        }
      }
    }
    return false;
  }

  /// Notes a use on `lane`, whose handle is `stream`. The first waits for the allocation.
  [[nodiscard]] CUresult use_on(Lane& lane, CUstream stream) {
    return knows(lane) ? CUDA_SUCCESS : first_use_on(lane, stream);
  }

  /// What a first use must wait for. Recorded once `seal_births` has succeeded.
  [[nodiscard]] virtual std::span<const Ref<Fence>> births() const noexcept {
    return {&birth, birth ? 1U : 0U};
  }
  [[nodiscard]] CUresult seal_births() const noexcept {
    return home ? home->seal_births() : CUDA_SUCCESS;
  }

  /// For the only owner.
  [[nodiscard]] bool used_only_at_home() const noexcept {
    const History* const history = history_.load(std::memory_order_relaxed);
    if (history == nullptr) return true;
    bool others = !history->fences.empty();
    each_slot(*history, [&](const auto& slot) { others = others || slot.load() != nullptr; });
    return !others;
  }

  History& history() {
    History* history = history_.load(std::memory_order_acquire);
    if (history != nullptr) return *history;
    auto* const made = new History;
    if (history_.compare_exchange_strong(history, made)) return *made;
    delete made;
    return *history;
  }

  // Set before the block is shared.
  Ref<Lane> home;  ///< Where it was allocated, if that was stream-ordered.
  Ref<Fence> birth;
  Residence residence = Residence::unknown;
  std::size_t serial = 0;  ///< Tells allocations apart, which unlike their addresses never repeat.

 protected:
  /// Whether all uses have finished. For `poll`, when nobody can add one.
  [[nodiscard]] bool is_idle() noexcept {
    if (!home && history_.load(std::memory_order_relaxed) == nullptr) return true;
    History& past = history();
    bool fenced = true;
    if (home && retire(*home, past)) home.reset();
    each_slot(past, [&](auto& slot) {
      if (slot.load() == nullptr) return;
      if (retire(*slot.load(), past)) {
        Ref<Lane>::adopt(slot.exchange(nullptr));
      } else {
        fenced = false;
      }
    });
    while (!past.fences.empty() && past.fences.back()->is_done()) {
      faulted_ = faulted_ || past.fences.back()->is_lost_to_fault();
      past.fences.pop_back();
    }
    return fenced && !home && past.fences.empty();
  }

  /// Whether `is_idle` took a lost context for the end of a use.
  [[nodiscard]] bool ended_by_fault() const noexcept { return faulted_; }

 private:
  template <class H, class Visit>
  static void each_slot(H& history, Visit&& visit) {
    for (auto* slots = &history.slots; slots != nullptr; slots = slots->more) {
      for (auto& slot : slots->lanes) visit(slot);
    }
  }

  /// Puts a fence in the place of `lane`.
  bool retire(Lane& lane, History& past) noexcept {
    Ref<Fence> fence;
    if (!lane.fence(fence)) return false;
    if (fence) {
      past.fences.push_back(std::move(fence));
    } else if (lane.is_owned()) {
      faulted_ = true;
    }
    return true;
  }

  /// Lets go of the lanes that nobody can enqueue on, so that a long-lived block does not collect
  /// every stream that it ever met.
  void evict_unused(History& past) noexcept {
    each_slot(past, [&](auto& slot) {
      // Emptied before `users` is read: a user who still found the slot has been counted by then.
      Lane* const lane = slot.load();
      if (lane == nullptr || lane->users != 0) return;
      slot = nullptr;
      if (lane->users == 0 && retire(*lane, past)) {
        lane->drop();
      } else {
        slot = lane;
      }
    });
    past.fences.erase_if([](const Ref<Fence>& fence) { return fence->is_done(); });
  }

  CUresult first_use_on(Lane& lane, CUstream stream) {
    if (const CUresult status = seal_births()) return status;
    for (const Ref<Fence>& fence : births()) {
      if (const CUresult status = fence->hold_back(stream)) return status;
    }
    History& past = history();
    const std::scoped_lock lock{past.mutex};
    for (bool evicted = false;; evicted = true) {
      std::atomic<Lane*>* vacant = nullptr;
      bool present = false;
      each_slot(past, [&](auto& slot) {
        present = present || slot.load() == &lane;
        if (vacant == nullptr && slot.load() == nullptr) vacant = &slot;
      });
      if (present) return CUDA_SUCCESS;
      if (vacant != nullptr) {
        lane.retain();
        *vacant = &lane;
        return CUDA_SUCCESS;
      }
      if (evicted) {
        past.slots.more = new Slots{{}, past.slots.more.load()};
      } else {
        evict_unused(past);
      }
    }
  }

  bool faulted_ = false;
  std::atomic<History*> history_{nullptr};
};

/// Keeps any object until the work that it was admitted to has finished.
template <class T>
struct Holder final : Tracked {
  explicit Holder(T object) : held(std::move(object)) {}
  T held;
};

/// The owner of a view of a moved-from buffer. Never dereferenced.
inline Tracked* moved_from_owner() noexcept { return reinterpret_cast<Tracked*>(alignof(Tracked)); }

}  // namespace culvert::detail

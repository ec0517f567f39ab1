#pragma once

// What Culvert knows about a capture, whoever began it, and later what the graph keeps alive.

#include <culvert/core/detail/list.hpp>
#include <culvert/lifetime/detail/tracked.hpp>

#include <atomic>
#include <mutex>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

class CaptureState;

/// The captures that work may still be enqueued in. Not owning.
struct Captures {
  static constexpr Part part = Part::captures;
  std::recursive_mutex mutex;
  List<Block*> open;
};

/// Makes `graph`, its clones and its executables hold `block` until their last launch is done. This
/// about doubles the host's cost of each launch, so `GraphExec` tracks its launches itself.
CUresult tie_to_graph(Block& block, CUgraph graph) noexcept;

class CaptureState final : public Block {
 public:
  enum class Origin : unsigned char { culvert, foreign };

  /// `outer` is the capture of which this is a conditional body.
  CaptureState(Origin began_by, cuuint64_t capture_id, Ref<CaptureState> outer = {});
  ~CaptureState() { close(); }

  /// Null if Culvert has not met that capture.
  static Ref<CaptureState> find(cuuint64_t capture_id);

  /// The state of a running capture, made now if someone else began it.
  static CUresult join(cuuint64_t capture_id, CUgraph graph, Ref<CaptureState>& state);

  /// Called when the capture has ended. `stuck` says that CUDA leaves its streams capturing anyway.
  void close(bool stuck = false) noexcept;

  /// Has `close` tell `lane`, which has entered the capture, to leave it. False if the capture is
  /// closed already.
  [[nodiscard]] bool add_member(Lane& lane);

  CaptureState& root() noexcept { return parent ? parent->root() : *this; }

  /// Keeps `block` alive for the graph. True the first time.
  bool keep(Block& block) { return keep_as(block, address_of(&block)); }

  /// Like `keep`, for a block found only by address. A later `use` still counts as the first.
  void keep_found(Block& block) { keep_as(block, address_of(&block) + 1); }

  /// Keeps `block`, and sees to it that no launch of the graph overtakes its allocation.
  Result<void> use(Tracked& block, CUstream stream, const Call& call);

  /// Keeps the library handles that are bound to `lane`.
  void keep_companions(Lane& lane);

  /// Holds `fence`, which was recorded in this capture. CUDA refers to its event until the capture
  /// ends, so the event must not be reused before.
  void reserve(Ref<Fence> fence);

  /// Notes that work failed, and so is missing from the graph. Only the first error is kept.
  void note_failure(const Error& error);
  Result<void> outcome();

  void note_fork(CUstream stream);
  std::string forks();

  /// Stops the capture from ending. False if it is ending already.
  [[nodiscard]] bool pin() noexcept;
  void unpin() noexcept { --pins_; }
  [[nodiscard]] int pins() const noexcept { return pins_; }
  /// Refuses all later pins. False while the capture is pinned.
  [[nodiscard]] bool begin_ending() noexcept;

  // Once the capture has ended:
  [[nodiscard]] const List<Ref<Fence>>& births() const noexcept { return births_; }
  [[nodiscard]] bool keeps_nothing() const noexcept { return kept_.empty(); }
  [[nodiscard]] bool keeps_only_found() const noexcept { return !keeps_declared_; }

  const Origin origin;
  const cuuint64_t id;
  const Ref<CaptureState> parent;
  std::atomic<bool> prioritized{false};          ///< A launch asked for a priority of its own.
  std::atomic<bool> has_host_work{false};        ///< A launch may write pageable memory.
  std::atomic<bool> has_pageable_source{false};  ///< A launch reads pageable memory in the call.
  std::atomic<bool> has_conditionals{false};     ///< Its work cannot run outside a graph.
  std::atomic<bool> abandoned{false};            ///< Its `Capture` is gone.
  /// A conditional body was invalidated, after which destroying the graph crashes the driver.
  std::atomic<bool> damaged{false};
  Ref<Attachment> watched;  ///< Under the watcher's lock.

 private:
  bool keep_as(Block& block, std::uint64_t key);
  /// Where `key` is in `kept_places_`, or else where it belongs.
  std::uint64_t& place_of(std::uint64_t key) noexcept;

  std::mutex mutex_;
  List<Ref<Block>> kept_;
  List<std::uint64_t> kept_places_;  ///< A hash table of the keys of `kept_`, at most half full.
  List<Ref<Block>> members_;
  bool keeps_declared_ = false;
  bool closed_ = false;
  List<Ref<Fence>> births_;
  List<Ref<Fence>> reserved_;
  Result<void> outcome_;
  std::string forks_;
  std::atomic<int> pins_{0};
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/stream/detail/capture_state.ipp>
#endif

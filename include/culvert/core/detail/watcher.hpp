#pragma once

// The seam through which diagnostics/ sees what the other layers do. While nothing is checked or
// traced, each hook is one load and a branch.

#include <culvert/core/detail/function_ref.hpp>
#include <culvert/core/detail/process.hpp>
#include <culvert/core/detail/ref.hpp>

#include <cuda.h>

#include <string>

namespace culvert::inline CULVERT_DETAIL_RELEASE {
class Recorder;
struct Use;
}  // namespace culvert::inline CULVERT_DETAIL_RELEASE

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

class Allocation;
class CaptureState;
class Operation;
class StreamAccess;
class Tracked;
struct Call;
struct Footprint;
struct Sink;

/// What the watcher has noted about a block, a capture or a call, which holds it.
class Attachment : public Counted {
 public:
  virtual ~Attachment() = default;
  CULVERT_DETAIL_OUT_OF_LINE void drop() noexcept {
    if (drop_was_last()) delete this;
  }
};

/// What an `Operation` is about to enqueue, or to give to a recorder.
struct Deed {
  enum class Kind : unsigned char {
    kernel,       ///< `what` is a `KernelWork`.
    copy,         ///< `what` is a `CopyWork`.
    fill,         ///< `what` is a `FillWork`.
    host,         ///< `what` is the closure that `Watcher::note_callback` will be given.
    raw,          ///< Any other work.
    scope_begin,  ///< An `Enqueue` admits the footprint.
    scope_end,    ///< An `Enqueue` ends. The footprint has its owners, without their ranges.
    graph,        ///< `what` is the `CaptureState`, or null. `exec` is the executable, or null.
    round,        ///< What the `Recorder` at `what` has noted since its last such deed.
    record,       ///< `what` is a `CUevent`. `number` is 1 if raw calls may record it too.
    wait,         ///< `what` is a `CUevent`, and `number` its `EventBlock::recorded_in`.
    values,       ///< `what` is the first of `number` `ValueStep`s.
  };

  Kind kind;
  const void* what = nullptr;
  const Footprint* footprint = nullptr;
  std::uint64_t number = 0;
  bool is_external = false;  ///< A record or a wait that becomes a node of a graph.
  Tracked* exec = nullptr;
};

/// What the host waits for, or asks about: one of these.
struct Goal {
  const StreamAccess* stream = nullptr;
  CUevent event = nullptr;
  std::uint64_t recorded_in = 0;     ///< Of `event`.
  const Context* context = nullptr;  ///< All the work on its device.
  Tracked* block = nullptr;          ///< All the work that uses it.
  bool is_per_thread_stream = false;
};

class Watcher {
 public:
  /// Call it once the uses are admitted, just before the driver.
  virtual void see(Operation& operation, const Deed& deed) = 0;
  /// Ends an operation that has an attachment, or is in a capture.
  virtual void finish(Operation& operation, bool succeeded) = 0;
  /// The recorder has dropped its notes.
  virtual void forget(const Recorder& recorder) = 0;
  /// This thread has made a stream wait, outside any `Deed`.
  virtual void note_hidden_wait() noexcept = 0;

  virtual Ref<Attachment> begin_wait(const Goal& goal, const Call& call) = 0;
  virtual void end_wait(Attachment& wait, bool reached) = 0;
  virtual void note_callback(const void* closure) = 0;
  /// The host has read `value` from a flag, or is about to store it there.
  virtual void note_flag(const void* word, std::uint64_t value, bool stores) = 0;

  /// A buffer has its memory, or a new size, and its first contents are enqueued on `sink`, which
  /// may be null. Its uses on other streams wait for those.
  virtual void note_buffer(const Use& whole, const Sink* sink, const Call& call) = 0;
  /// Fills the guards of `block`, in the order of `stream`.
  virtual CUresult fill_guards(Allocation& block, CUstream stream, const Call& call) = 0;
  /// The memory of `block` is about to go back. No work uses it, unless it is `returning_on` a
  /// stream.
  virtual void check_guards(Allocation& block) noexcept = 0;

  /// Runs `make`, which instantiates `graph` or updates an executable from it, with nodes added
  /// that tell which kernel is running. `marks` belongs to that executable: null for a new one.
  virtual CUresult with_marks(CUgraph graph, const CaptureState* contents, Context& context,
                              Ref<Attachment>& marks, FunctionRef<CUresult()> make) = 0;

  virtual void note_scope(const std::string& name, bool begins) = 0;

  /// The words that follow CUDA's own for a sticky error. Empty unless faults are checked.
  virtual std::string explain_fault() = 0;

  /// The bytes on each side of a new device buffer.
  std::atomic<std::size_t> guard_bytes{0};
  /// A `Replay` must enqueue its operations one by one, so that each can be named.
  std::atomic<bool> wants_plain_rounds{false};

 protected:
  ~Watcher() = default;
};

/// Null while nothing is checked or traced.
CULVERT_DETAIL_HOT Watcher* watcher() noexcept {
  return hot_process().watcher.load(std::memory_order_acquire);
}

/// The watcher even if it was turned off since, for what has an attachment or guards.
inline Watcher& former_watcher() noexcept { return *process().made_watcher.load(); }

/// Tells the watcher that CUDA is calling `closure`, so that the work before it is done.
inline void note_callback(const void* closure) {
  const CallbackScope callback;
  if (Watcher* const watching = watcher()) watching->note_callback(closure);
}

/// Brackets a wait or a query on the host. Only the work from before it counts as reached.
class WatchedWait {
 public:
  WatchedWait(const Goal& goal, const Call& call) {
    if (Watcher* const watching = watcher()) wait_ = watching->begin_wait(goal, call);
  }

  void end(bool reached) {
    if (wait_) former_watcher().end_wait(*wait_, reached);
  }

  /// Ends with the status of a driver call, and hands that on.
  CUresult operator()(CUresult status) {
    end(status == CUDA_SUCCESS);
    return status;
  }

 private:
  Ref<Attachment> wait_;
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail

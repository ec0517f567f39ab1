#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/detail/ref.hpp>
#include <culvert/lifetime/detail/state.hpp>

#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class Lane;
class Tracked;

/// What the watcher has noted about a block, a capture or a call, which holds it.
class Attachment : public Counted {
 public:
  virtual ~Attachment() = default;
  CULVERT_DETAIL_OUT_OF_LINE void drop() noexcept {
    if (drop_was_last()) delete this;
  }
};

/// What the host waits for, or asks about: one of these.
struct AwaitedWork {
  CUstream stream = nullptr;  ///< Not capturing. Its context is current.
  Lane* lane = nullptr;       ///< Of `stream`, if the caller has it.
  CUevent event = nullptr;
  std::uint64_t recorded_in = 0;     ///< Of `event`.
  const Context* context = nullptr;  ///< All the work on its device.
  Tracked* block = nullptr;          ///< All the work that uses it.
};

/// The half of `Watcher` that sees waits.
class WaitWatcher {
 public:
  /// This thread has made a stream wait, although the user did not ask for that.
  virtual void note_hidden_wait() noexcept = 0;
  virtual Ref<Attachment> begin_wait(const AwaitedWork& awaited, const Call& call) = 0;
  virtual void end_wait(Attachment& wait, bool reached) = 0;

 protected:
  ~WaitWatcher() = default;
};

/// Brackets a wait or a query on the host. Only the work from before it counts as reached.
class WatchedWait {
 public:
  WatchedWait(const AwaitedWork& awaited, const Call& call) {
    if (watcher_ != nullptr) wait_ = watcher_->begin_wait(awaited, call);
  }

  void end(bool reached) {
    if (wait_) watcher_->end_wait(*wait_, reached);
  }
  /// Ends with the status of a driver call, and hands that on.
  CUresult operator()(CUresult status) {
    end(status == CUDA_SUCCESS);
    return status;
  }

 private:
  WaitWatcher* watcher_ = lifetimes().watcher;
  Ref<Attachment> wait_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

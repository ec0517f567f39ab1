#pragma once

// Shared ownership. When the last reference to a block goes, it is released at once if that needs
// no waiting, and is parked otherwise. sweep.hpp finishes what is parked.

#include <culvert/core/detail/context.hpp>
#include <culvert/core/detail/internals.hpp>
#include <culvert/core/detail/ref.hpp>
#include <culvert/lifetime/detail/state.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

enum class Readiness : unsigned char {
  ready,     ///< The destructor may run now, and will not block.
  queued,    ///< Queued on the clocks of its streams, and polled again once they pass it.
  waiting,   ///< Something else holds it up, such as a capture.
  blocking,  ///< Unused, but the destructor waits for all running kernels, and stalls launches.
  synchronizing,  ///< Like `blocking`, and it ruins any capture that is running.
};

/// What every owner holds. `poll` and the destructor run outside host callbacks and Culvert's
/// locks, with `context` current and in relaxed capture mode, and not at all once the process exits
/// or `context` is gone.
///
/// A derived class may hide `poll` and `keep_instead`, and `make_block` binds them. If they were
/// virtual, GCC would optimize them for every kind of block, in each file that uses any block.
class Block : public Counted {
 public:
  enum class Step : unsigned char { poll, destroy };

  explicit Block(Context* home = nullptr) noexcept : context(home) {}

  /// Asked once there are no references, until it says `ready`. Never waits.
  static Readiness poll() noexcept { return Readiness::ready; }
  /// Asked after `poll`. True if the block is kept, as on a shelf, and must not be deleted.
  static bool keep_instead() noexcept { return false; }

  void drop() noexcept;

  Context* const context;  ///< Null if the destructor needs none.
  Readiness (*manage)(Block&, Step) noexcept = nullptr;
  /// If set, gets the block first at its last drop, even in a callback. True if it took the block.
  bool (*recycle)(Block&) noexcept = nullptr;
  bool is_scoped = false;  ///< It must go when a call returns, so no cache may hold it.

  // For its release:
  Block* next = nullptr;
  std::uint64_t ticket = 0;          ///< Rises in the order of parking. Zero unless parked.
  bool is_visited = false;           ///< For a walk over all waits, under `Parked::mutex`.
  std::size_t held_bytes = 0;        ///< What its release would give back. Set by `poll`.
  std::atomic<int> waits{0};         ///< How many clocks have queued it, plus one during a poll.
  std::atomic<bool> faulted{false};  ///< A use ended only because its context was lost.

 protected:
  ~Block() = default;
};

template <std::derived_from<Block> T, class... Args>
CULVERT_DETAIL_LOCAL Ref<T> make_block(Args&&... args) {
  pin_this_library();
  T* const made = new T(std::forward<Args>(args)...);
  made->manage = [](Block& block, Block::Step step) noexcept {
    T& self = static_cast<T&>(block);
    if (step == Block::Step::poll) return self.poll();
    if (!self.keep_instead()) delete &self;
    return Readiness::ready;
  };
  return Ref<T>::adopt(made);
}

/// Keeps a block that can never be freed within reach, so that leak checkers stay quiet.
inline void leak(Block& block) noexcept { block.next = lifetimes().leaked.exchange(&block); }

/// Releases `block` and says `ready`, if it is ready or its release is no more disruptive than
/// `worst`. After `queued` the caller must take the poll's own count off `block.waits`.
Readiness try_release(Block& block, Readiness worst) noexcept;

/// Releases or parks a block that has no reference.
void release(Block& block) noexcept;

/// Leaves `block` to a later sweep. Lock-free, and calls no CUDA.
void park(Block& block) noexcept;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/block.ipp>
#endif

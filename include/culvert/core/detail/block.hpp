#pragma once

// Shared ownership. When the last reference to a block goes, it is released at once if that needs
// no waiting, and is parked otherwise. sweep.hpp finishes what is parked.

#include <culvert/core/detail/context.hpp>
#include <culvert/core/detail/ref.hpp>

#include <cstddef>
#include <utility>

namespace culvert::detail {

enum class Readiness : unsigned char {
  ready,     ///< The destructor may run now, and will not block.
  waiting,   ///< The GPU or a capture still needs it.
  blocking,  ///< Unused, but the destructor waits for all running kernels, and stalls launches.
  synchronizing,  ///< Like `blocking`, and it ruins any capture that is running.
};

/// What every owner holds. `poll` and the destructor run outside host callbacks, with `context`
/// current and in relaxed capture mode, and not at all once the process exits or `context` is gone.
class Block : public Counted {
 public:
  explicit Block(Context* home = nullptr) noexcept : context(home) {}
  virtual ~Block() = default;

  /// Asked once there are no references, until it says `ready`. Never waits.
  virtual Readiness poll() noexcept { return Readiness::ready; }
  /// The memory that a blocking release would give back.
  [[nodiscard]] virtual std::size_t held_bytes() const noexcept { return 0; }
  virtual void destroy() noexcept { delete this; }

  void drop() noexcept;

  Context* const context;  ///< Null if the destructor needs none.
  Block* next_parked = nullptr;
};

template <std::derived_from<Block> T, class... Args>
CULVERT_DETAIL_LOCAL Ref<T> make_block(Args&&... args) {
  pin_this_library();
  return Ref<T>::adopt(new T(std::forward<Args>(args)...));
}

/// Keeps a block that can never be freed within reach, so that leak checkers stay quiet.
inline void bury(Block& block) noexcept { block.next_parked = process().buried.exchange(&block); }

/// Releases `block` if that takes no more than `worst`, and then says `ready`. In a host
/// callback it cannot.
inline Readiness try_release(Block& block, Readiness worst) noexcept {
  if (this_thread().in_callback) return Readiness::waiting;
  ContextScope scope;
  if (block.context == nullptr) {
    if (in_callback()) return Readiness::waiting;
  } else {
    const CUresult status = block.context->status();
    if (status == CUDA_ERROR_NOT_PERMITTED) return Readiness::waiting;  // Someone else's callback.
    // After cudaDeviceReset the handles dangle. Forgetting them is all that is safe.
    if (status != CUDA_SUCCESS) {
      bury(block);
      return Readiness::ready;
    }
    if (scope.enter(block.context->handle) != CUDA_SUCCESS) return Readiness::waiting;
  }
  const RelaxedScope relaxed;
  const Readiness readiness = block.poll();
  if (readiness == Readiness::waiting || readiness > worst) return readiness;
  if (readiness == Readiness::synchronizing && block.context->captures != 0)
    return Readiness::waiting;
  block.destroy();
  return Readiness::ready;
}

/// Lock-free, and calls no CUDA.
inline void park(Block& block) noexcept {
  Process& state = process();
  ++state.parked;
  block.next_parked = state.newly_parked.load();
  while (!state.newly_parked.compare_exchange_weak(block.next_parked, &block)) {
  }
}

inline void Block::drop() noexcept {
  if (!drop_was_last()) return;
  if (process().exiting.load(std::memory_order_relaxed)) return bury(*this);
  if (try_release(*this, Readiness::ready) != Readiness::ready) park(*this);
}

/// The one friend through which internals reach into public types.
struct Internals {
  /// The block under an owner, a view or a reference. May be null.
  template <class T>
  static auto block(const T& object) noexcept -> decltype(object.block()) {
    return object.block();
  }
  /// Where work that is given to `object` goes.
  template <class T>
  static auto sink(T& object) noexcept -> decltype(object.sink()) {
    return object.sink();
  }
  /// Calls a private constructor.
  template <class T, class... Args>
  static constexpr T make(Args&&... args) {
    return T(std::forward<Args>(args)...);
  }
};

}  // namespace culvert::detail

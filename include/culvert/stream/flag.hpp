#pragma once

#include <culvert/core/device.hpp>
#include <culvert/core/timeout.hpp>
#include <culvert/lifetime/use.hpp>
#include <culvert/stream/comparison.hpp>
#include <culvert/stream/detail/flag_slabs.hpp>
#include <culvert/work/open_round.hpp>

#include <array>
#include <atomic>
#include <cstdint>

namespace culvert {  // Kernels take what follows: see CULVERT_DETAIL_TAGGED.

/// A view of a flag, for kernels and for the host. Use the names `FlagView` and `FlagView64`.
/// It keeps nothing alive: give `launch` the flag itself, and let the kernel take this.
template <class T>
class BasicFlagView {
 public:
  /// Views any word that the code using it can reach.
  CULVERT_DETAIL_TAGGED CULVERT_DETAIL_HOST_DEVICE constexpr explicit BasicFlagView(
      T* word) noexcept
      : word_(word) {}

  /// Reads it. What was written before the matching store is visible afterwards.
  [[nodiscard]] CULVERT_DETAIL_TAGGED CULVERT_DETAIL_HOST_DEVICE T load() const noexcept {
#if defined(__CUDA_ARCH__)
    const T value = *static_cast<volatile T*>(word_);
    __threadfence_system();
    return value;
#else
    const T value = std::atomic_ref<T>{*word_}.load(std::memory_order_acquire);
    if (auto* const watching = detail::watcher()) watching->note_flag(word_, value, false);
    return value;
#endif
  }

  /// Sets it, after this thread's earlier writes.
  CULVERT_DETAIL_TAGGED CULVERT_DETAIL_HOST_DEVICE void store(T value) const noexcept {
#if defined(__CUDA_ARCH__)
    __threadfence_system();
    *static_cast<volatile T*>(word_) = value;
#else
    if (auto* const watching = detail::watcher()) watching->note_flag(word_, value, true);
    std::atomic_ref<T>{*word_}.store(value, std::memory_order_release);
#endif
  }

  /// Whether a wait for `value` would end now.
  [[nodiscard]] CULVERT_DETAIL_TAGGED CULVERT_DETAIL_HOST_DEVICE bool test(
      T value, Comparison comparison = Comparison::greater_or_equal) const noexcept {
    return detail::is_met(comparison, load(), value);
  }

  /// Lets a kernel take a flag as a pointer to volatile.
  template <class U, CULVERT_DETAIL_TAG>
    requires std::same_as<const U, const volatile T>
  CULVERT_DETAIL_HOST_DEVICE constexpr operator U*() const noexcept {
    return word_;
  }

 private:
  T* word_;
};

}  // namespace culvert

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// @cond
template <class T>
std::string culvert_describe(BasicFlagView<T> flag) {
  const volatile T* const word = flag;
  return detail::text({"FlagView(", static_cast<const void*>(const_cast<const T*>(word)), ")"});
}
/// @endcond

/// Owns a word of pinned memory that the host, streams and kernels can all read and set. Use the
/// names `Flag` and `Flag64`.
///
/// Like a buffer it stays alive for the work and the graphs that were given it. Creating and
/// destroying one never waits for the GPU. Its calls are safe from several threads at once and,
/// but for `create`, in host callbacks.
///
/// Each takes 64 bytes of a 64 KiB slab. Slabs are kept until `collect()` finds no flag left.
template <class T>
class BasicFlag {
  static_assert(std::same_as<T, std::uint32_t> || std::same_as<T, std::uint64_t>,
                "culvert: a flag holds a std::uint32_t or a std::uint64_t");

 public:
  /// What it holds.
  using value_type = T;

  /// Empty, like a moved-from flag: every call on it gives an error.
  BasicFlag() = default;
  /// Leaves `other` empty.
  BasicFlag(BasicFlag&& other) noexcept = default;
  /// Leaves `other` empty.
  BasicFlag& operator=(BasicFlag&& other) noexcept = default;
  ~BasicFlag() = default;

  /// Holds `initial` on return, also in a capture. Streams of every device can use it.
  static Result<BasicFlag> create(T initial = 0, DeviceChoice device = {},
                                  Location where = Location::current()) {
    const detail::Call call{"Flag::create", where};
    CULVERT_DETAIL_ASSIGN(detail::Context* const context, detail::chosen_context(device, call));
    detail::sweep(detail::Sweep::quick);
    BasicFlag flag{detail::make_block<detail::FlagBlock>(*context)};
    CULVERT_DETAIL_TRY(
        call(context->parts.get<detail::FlagSlabs>().take(*context, flag.block_->slot)));
    flag.block_->entry.add(*flag.block_, flag.block_->slot, sizeof(T));
    flag.view().store(initial);
    return flag;
  }

  /// A second owner of the same word.
  [[nodiscard]] BasicFlag share() const noexcept { return BasicFlag{block_}; }

  /// Its value now. Calls no CUDA.
  Result<T> load(Location where = Location::current()) const {
    if (!block_) return detail::Call{"Flag::load", where}.moved_from("flag");
    return view().load();
  }

  /// Sets it now, not in any stream's order. Calls no CUDA.
  Result<void> store(T value, Location where = Location::current()) const {
    if (!block_) return detail::Call{"Flag::store", where}.moved_from("flag");
    view().store(value);
    return {};
  }

  /// Blocks the host until the comparison holds, or gives `cudaErrorTimeout`. Calls no CUDA, except
  /// that in a `Replay`'s body it first has the noted work enqueued.
  Result<void> wait(T value, Timeout timeout, Comparison comparison = Comparison::greater_or_equal,
                    Location where = Location::current()) const {
    const detail::Call call{"Flag::wait", where};
    if (!block_) return call.moved_from("flag");
    detail::split_all_rounds();
    const detail::Deadline deadline{timeout.length()};
    for (T seen = view().load(); !detail::is_met(comparison, seen, value); seen = view().load()) {
      if (deadline.pause()) continue;
      return call.fail(cudaErrorTimeout,
                       {"the flag still holds ", seen, " after ", to_string(timeout),
                        " of waiting for ", value, " (", to_string(comparison), ")"});
    }
    return {};
  }

  /// A view, which must not be used if the flag is empty or gone.
  [[nodiscard]] BasicFlagView<T> view() const noexcept { return BasicFlagView<T>{data()}; }

  /// @name As a buffer of one element, for `reads`, `writes` and `copy`
  /// @{
  [[nodiscard]] T* data() const noexcept {
    return block_ ? static_cast<T*>(block_->slot) : nullptr;
  }
  [[nodiscard]] std::size_t size() const noexcept { return block_ ? 1 : 0; }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size() * sizeof(T); }
  /// @}

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const BasicFlag& flag) {
    if (!flag.block_) return "Flag(empty)";
    return detail::text(
        {"Flag(", 8 * sizeof(T), " bits at ", static_cast<const void*>(flag.data()), ")"});
  }

  explicit BasicFlag(detail::Ref<detail::FlagBlock> block) noexcept : block_(std::move(block)) {}
  [[nodiscard]] detail::Tracked* block() const noexcept {
    return block_ ? block_.get() : detail::moved_from_owner();
  }

  detail::Ref<detail::FlagBlock> block_;
};

/// A flag of 32 bits.
using Flag = BasicFlag<std::uint32_t>;
/// A flag of 64 bits.
using Flag64 = BasicFlag<std::uint64_t>;
/// The kernel parameter for a `Flag`.
using FlagView = BasicFlagView<std::uint32_t>;
/// The kernel parameter for a `Flag64`.
using FlagView64 = BasicFlagView<std::uint64_t>;

/// @cond
template <class T>
struct KernelArgument;

template <class T>
struct KernelArgument<BasicFlag<T>> {
  static BasicFlagView<T> lower(const BasicFlag<T>& flag) noexcept { return flag.view(); }
  static std::array<Use, 1> uses(const BasicFlag<T>& flag) noexcept {
    return {culvert::writes(flag)};
  }
};
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/stream/enqueue.hpp>

#include <array>
#include <concepts>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

template <class T, class Deleter>
class Deletion {
 public:
  Deletion(T handle, Deleter deleter) : handle_(handle), deleter_(std::move(deleter)) {}
  Deletion(Deletion&& other) noexcept
      : handle_(other.handle_),
        deleter_(std::move(other.deleter_)),
        armed_(std::exchange(other.armed_, false)) {}
  Deletion& operator=(Deletion&&) = delete;
  ~Deletion() {
    if (armed_) static_cast<void>(deleter_(handle_));
  }

 private:
  T handle_;
  Deleter deleter_;
  bool armed_ = true;
};

}  // namespace detail

/// Owns a handle of CUDA's or of another library, such as a cuFFT plan or a `cudaArray_t`.
///
/// It may be destroyed at any time: the deleter runs once the work and the graphs that were given
/// it are done. Give it to an `Enqueue` with `keeps`, or to `launch`, where it passes as the
/// handle. A `Replay` orders work that takes it against all other work, unless
/// `Recorder::touching` declares what that touches.
template <std::semiregular T>
class ForeignHandle {
 public:
  /// Empty, like a moved-from one: giving it to an operation is an error.
  ForeignHandle() = default;
  /// Leaves `other` empty.
  ForeignHandle(ForeignHandle&& other) noexcept = default;
  /// Leaves `other` empty.
  ForeignHandle& operator=(ForeignHandle&& other) noexcept = default;
  ~ForeignHandle() = default;

  /// Takes `handle` over. `deleter(handle)` runs once, as `mode` says, with the context of `device`
  /// current; its result is ignored. The default suits a call that frees device memory. After an
  /// error the handle is still the caller's.
  template <std::invocable<T&> Deleter>
  static Result<ForeignHandle> adopt(T handle, Deleter deleter,
                                     ReleaseMode mode = ReleaseMode::blocking,
                                     DeviceChoice device = {},
                                     Location where = Location::current()) {
    using Deletion = detail::Deletion<T, Deleter>;
    const detail::Call call{"ForeignHandle::adopt", where};
    CULVERT_DETAIL_ASSIGN(const bool blocks, detail::prepare_deleter(mode, false, call));
    CULVERT_DETAIL_ASSIGN(detail::Context* const context, detail::chosen_context(device, call));
    return ForeignHandle{detail::make_block<detail::Holder<Deletion>>(
                             Deletion{handle, std::move(deleter)}, context, blocks),
                         handle};
  }

  /// The handle, or `T{}` if this is empty.
  [[nodiscard]] T native() const { return block_ ? handle_ : T{}; }

  /// A second owner of the same handle.
  [[nodiscard]] ForeignHandle share() const { return {block_, handle_}; }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const ForeignHandle& handle) {
    return handle.block_ ? "ForeignHandle(owning)" : "ForeignHandle(empty)";
  }

  ForeignHandle(detail::Ref<detail::Tracked> block, T handle)
      : block_(std::move(block)), handle_(handle) {}
  [[nodiscard]] detail::Tracked* block() const noexcept { return block_.get(); }

  detail::Ref<detail::Tracked> block_;
  T handle_{};
};

/// @cond
template <class T>
struct KernelArgument;

template <class T>
struct KernelArgument<ForeignHandle<T>> {
  static constexpr bool is_opaque = true;  // A descriptor or a plan may stand for any memory.

  static T lower(const ForeignHandle<T>& handle) { return handle.native(); }
  static std::array<Use, 1> uses(const ForeignHandle<T>& handle) noexcept {
    return {culvert::keeps(handle)};
  }
};
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

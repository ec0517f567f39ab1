#pragma once

#include <culvert/memory/pin.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Pinned memory that may only be read. It goes wherever a `const PinnedBuffer` goes, and lives and
/// dies like one. Made by `pin_read_only`.
template <class T>
class ReadOnlyPinnedBuffer {
 public:
  /// The element type.
  using value_type = T;
  /// Where the elements live.
  static constexpr MemoryKind kind = MemoryKind::pinned;

  /// Like a moved-from buffer: it has no elements, and giving it to an operation is an error.
  ReadOnlyPinnedBuffer() = default;

  /// A second owner of the same memory.
  [[nodiscard]] ReadOnlyPinnedBuffer share() const noexcept {
    return ReadOnlyPinnedBuffer{buffer_.share()};
  }

  /// @name As in std::vector
  /// @{
  [[nodiscard]] const T* data() const noexcept { return buffer_.data(); }
  [[nodiscard]] std::size_t size() const noexcept { return buffer_.size(); }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return buffer_.size_bytes(); }
  [[nodiscard]] bool empty() const noexcept { return buffer_.empty(); }
  [[nodiscard]] const T* begin() const noexcept { return buffer_.begin(); }
  [[nodiscard]] const T* end() const noexcept { return buffer_.end(); }
  const T& operator[](Count index) const noexcept { return buffer_[index]; }
  /// @}

  /// @name Views, which do not own, and so are not given by a temporary. See Span.
  /// @{
  [[nodiscard]] Span<const T> span() const& noexcept { return buffer_.span(); }
  void span() const&& = delete;
  operator Span<const T>() const& noexcept { return span(); }
  operator Span<const T>() const&& = delete;
  Result<Span<const T>> subspan(Count offset, Count count,
                                Location where = Location::current()) const& {
    return span().subspan(offset, count, where);
  }
  Result<Span<const T>> subspan(Count offset, Location where = Location::current()) const& {
    return span().subspan(offset, where);
  }
  template <class... Args>
  void subspan(const Args&...) const&& = delete;
  /// @}

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const ReadOnlyPinnedBuffer& buffer) {
    return "ReadOnly" + culvert::to_string(buffer.buffer_);
  }

  explicit ReadOnlyPinnedBuffer(PinnedBuffer<T> buffer) noexcept : buffer_(std::move(buffer)) {}
  [[nodiscard]] detail::Tracked* block() const noexcept {
    return detail::Internals::block(buffer_);
  }

  PinnedBuffer<T> buffer_;
};

/// Like `pin`, for an owner of memory that may be read-only, such as the mapping of a file.
template <detail::Contiguous Container>
Result<ReadOnlyPinnedBuffer<std::remove_const_t<detail::ElementOf<Container>>>> pin_read_only(
    Container&& container, Location where = Location::current()) {
  static_assert(!std::is_reference_v<Container> && !std::is_trivially_destructible_v<Container>,
                "culvert: pin_read_only takes a container over: std::move it, or borrow it with "
                "with_pinned");
  using T = std::remove_const_t<detail::ElementOf<Container>>;
  const detail::Call call{"pin_read_only", where};
  if (const auto* owner = detail::Internals::block(detail::span_of(container));
      detail::is_owner_error(owner)) {
    return detail::explain_owner_error(owner, call);
  }
  const auto kept =
      std::make_shared<std::remove_reference_t<Container>>(std::forward<Container>(container));
  auto block = detail::Registration::create(std::data(*kept), std::size(*kept) * sizeof(T), kept,
                                            Access::read, call);
  if (!block) {
    container = std::move(*kept);
    return block.error();
  }
  return detail::Internals::make<ReadOnlyPinnedBuffer<T>>(
      detail::Internals::make<PinnedBuffer<T>>(detail::Ref<detail::Allocation>{*std::move(block)}));
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

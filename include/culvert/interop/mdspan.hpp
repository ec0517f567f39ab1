#pragma once

/// @file
/// Buffers as arguments for `cuda::std::mdspan` parameters of any rank and layout.

#include <culvert/kernel/argument.hpp>

#include <cuda/std/array>
#include <cuda/std/mdspan>

#include <array>
#include <concepts>
#include <cstddef>
#include <limits>
#include <type_traits>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// A `cuda::std::mdspan` that knows its buffer; made by `as_mdspan`. A kernel receives the plain
/// `mdspan`, and the launch is tracked as one on the buffer. Like a `Span`, it does not own.
template <class T, class Mapping>
class MdspanArgument {
 public:
  /// What the kernel's parameter is made from.
  using mdspan_type =
      ::cuda::std::mdspan<T, typename Mapping::extents_type, typename Mapping::layout_type>;

  /// The view alone. A launch keeps its buffer alive, but cannot tell what it touches.
  [[nodiscard]] mdspan_type mdspan() const { return mdspan_type{elements_.data(), mapping_}; }
  /// The elements from its first to its last, for `reads`, `writes` and `copy`.
  [[nodiscard]] Span<T> span() const noexcept { return elements_; }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const MdspanArgument& view) {
    return detail::text({"MdspanArgument(rank ", Mapping::extents_type::rank(), ", ",
                         culvert::to_string(view.elements_), ")"});
  }
  MdspanArgument(Span<T> elements, const Mapping& mapping)
      : elements_(elements), mapping_(mapping) {}

  Span<T> elements_;
  Mapping mapping_;
};

/// Views the start of a buffer or a span through `mapping`, which must fit in it.
/// A launch counts as writing it, unless its elements are const.
template <class M, class Mapping>
  requires detail::MemoryOrResult<M> && requires { typename Mapping::layout_type; }
Result<MdspanArgument<detail::ElementOf<M>, Mapping>> as_mdspan(
    M&& memory, const Mapping& mapping, Location where = Location::current()) {
  static_assert(
      std::is_lvalue_reference_v<M> || detail::is_span<std::remove_cv_t<detail::Unwrapped<M>>>,
      "culvert: as_mdspan does not own, and was given a temporary buffer");
  const detail::Call call{"as_mdspan", where};
  const auto all = detail::span_of(memory);
  if (detail::is_owner_error(culvert::reads(all).owner))
    return detail::explain_owner_error(culvert::reads(all).owner, call);
  const Count needed = mapping.required_span_size();
  if (needed.value() > all.size()) {
    return call.invalid(
        {"the mapping spans ", to_string(needed), " elements, but there are ", all.size()});
  }
  CULVERT_DETAIL_ASSIGN(const auto elements, all.subspan(0, needed, where));
  return detail::Internals::make<MdspanArgument<detail::ElementOf<M>, Mapping>>(elements, mapping);
}

/// Views all of a buffer or a span as a dense array: `as_mdspan<int>(image, {height, width})`.
/// An error unless the sizes multiply to its length and fit `Index`.
template <std::integral Index = std::size_t, class Layout = ::cuda::std::layout_right, class M,
          std::size_t Rank>
  requires detail::MemoryOrResult<M>
Result<MdspanArgument<detail::ElementOf<M>,
                      typename Layout::template mapping<::cuda::std::dextents<Index, Rank>>>>
as_mdspan(M&& memory, const Count (&sizes)[Rank], Location where = Location::current()) {
  using Extents = ::cuda::std::dextents<Index, Rank>;
  const detail::Call call{"as_mdspan", where};
  if (detail::is_owner_error(culvert::reads(memory).owner))
    return detail::explain_owner_error(culvert::reads(memory).owner, call);
  const auto shape = [&] {
    std::string text = "a shape of " + culvert::to_string(sizes[0]);
    for (std::size_t axis = 1; axis != Rank; ++axis) text += "x" + culvert::to_string(sizes[axis]);
    return text;
  };

  constexpr auto most = static_cast<std::size_t>((std::numeric_limits<Index>::max)());
  ::cuda::std::array<Index, Rank> extents{};
  std::size_t product = 1;  // Of the sizes that are not zero, as the strides must fit too.
  bool empty = false;
  for (std::size_t axis = 0; axis != Rank; ++axis) {
    const std::size_t size = sizes[axis].value();
    if (sizes[axis].is_negative()) return call.invalid({shape(), " has a negative size"});
    if (size > most / product) {
      return call.invalid({shape(), " exceeds the index type's limit of ", most, " elements"});
    }
    extents[axis] = static_cast<Index>(size);
    empty = empty || size == 0;
    if (size != 0) product *= size;
  }
  if (const std::size_t count = empty ? 0 : product; count != detail::unwrap(memory).size()) {
    return call.invalid(
        {shape(), " has ", count, " elements, but there are ", detail::unwrap(memory).size()});
  }
  return culvert::as_mdspan(std::forward<M>(memory),
                            typename Layout::template mapping<Extents>{Extents{extents}}, where);
}

/// @cond
template <class T, class Mapping>
struct KernelArgument<MdspanArgument<T, Mapping>> {
  static auto lower(const MdspanArgument<T, Mapping>& view) { return view.mdspan(); }
  static std::array<Use, 1> uses(const MdspanArgument<T, Mapping>& view) noexcept {
    return {detail::use_of(view.span(), std::is_const_v<T> ? Access::read : Access::write)};
  }
};
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

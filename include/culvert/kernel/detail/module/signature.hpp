#pragma once

// Compares C++ types with what is known of a loaded kernel's parameters. Calls no CUDA.

#include <culvert/core/detail/list.hpp>
#include <culvert/kernel/detail/name/type_shape.hpp>
#include <culvert/work/work.hpp>

#include <array>
#include <span>
#include <string_view>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// A parameter of a signature, or an argument of a launch.
struct GivenType {
  std::size_t size;
  TypeShape shape;
  std::string_view name;
};

template <class... T>
inline constexpr std::array<GivenType, sizeof...(T)> given_types{
    GivenType{sizeof(T), detail::shape_of<T>(),
              detail::type_name<T>()}...};  // NOLINT(bugprone-sizeof-expression)

enum class Given : unsigned char {
  signature,
  arguments,  ///< A `Span` begins with its pointer, so it serves for a pointer parameter too.
};

/// The types of the leading parameters that `symbol` tells, for a kernel that has `count`.
List<NamedType> parameter_types(std::string_view symbol, std::size_t count);

Result<void> check_count(std::size_t given, std::size_t wanted, Given role, const Call& call);

/// Checks the count and the sizes always, and the types as far as `types` goes.
Result<void> check_types(std::span<const GivenType> given, std::span<const Parameter> parameters,
                         const List<NamedType>& types, Given role, const Call& call);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/kernel/detail/module/signature.ipp>
#endif

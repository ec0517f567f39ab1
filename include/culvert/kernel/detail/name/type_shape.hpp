#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include <culvert/core/detail/config.hpp>

namespace culvert {
template <class T>
class Span;
}  // namespace culvert

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// What both a mangled name and a C++ type can say about a kernel parameter, so that the two can be
/// compared.
struct TypeShape {
  enum class Leaf : std::uint8_t {
    unknown,  // fits anything
    untyped,  // void
    boolean,
    character,  // plain char, whose sign depends on the platform
    signed_integer,
    unsigned_integer,
    floating,
    named,  // a class or an enumeration
  };
  enum class Access : std::uint8_t { value, pointer, span };

  Leaf leaf = Leaf::unknown;
  std::uint8_t leaf_size = 0;       // of an arithmetic leaf
  std::uint32_t leaf_name = 0;      // `name_hash` of a named leaf, or 0 if any name will do
  Access access = Access::value;    // the outermost layer
  bool const_target = false;        // of the outermost layer
  std::uint8_t inner_pointers = 0;  // between the outermost layer and the leaf

  /// The shape of a pointer to, or a span of, this type.
  constexpr TypeShape behind(Access outer, bool is_const) const {
    TypeShape shape = access == Access::span ? TypeShape{.leaf = Leaf::named} : *this;
    if (access == Access::pointer) ++shape.inner_pointers;
    shape.access = outer;
    shape.const_target = is_const;
    return shape;
  }
};

/// Identifies a class by its own name, without scopes or template arguments, because host code
/// often has its own copy of a struct that device code declares elsewhere. Gives 0 where compilers
/// disagree about the spelling.
constexpr std::uint32_t name_hash(std::string_view qualified) {
  constexpr std::uint32_t fnv_basis = 2166136261U;
  constexpr std::uint32_t fnv_prime = 16777619U;
  if (qualified.starts_with("std::") || qualified.starts_with("cuda::std::")) return 0;
  std::uint32_t hash = fnv_basis;
  bool plain = false;
  int nesting = 0;
  for (const char c : qualified) {
    if (c == '<' || c == '>') {
      nesting += c == '<' ? 1 : -1;
    } else if (nesting == 0 && c == ':') {
      hash = fnv_basis;
      plain = false;
    } else if (nesting == 0) {
      const bool word =
          c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
      plain = word && (plain || hash == fnv_basis);
      hash = (hash ^ static_cast<unsigned char>(c)) * fnv_prime;
    }
  }
  return plain && nesting == 0 ? hash : 0;
}

template <class T>
constexpr const char* function_naming() {
#if defined(_MSC_VER) && !defined(__clang__)
  return __FUNCSIG__;
#else
  return __PRETTY_FUNCTION__;
#endif
}

/// `T` as the compiler spells it, without RTTI.
template <class T>
constexpr std::string_view type_name() {
  constexpr std::string_view probe = function_naming<double>();
  constexpr std::size_t before = probe.rfind("double");
  constexpr std::size_t after = probe.size() - before - std::string_view("double").size();
  std::string_view name = detail::function_naming<T>();
  name = name.substr(before, name.size() - before - after);
  for (const std::string_view keyword : {"struct ", "class ", "union ", "enum "}) {
    if (name.starts_with(keyword)) name.remove_prefix(keyword.size());
  }
  return name;
}

template <class T>
struct SpanElement {};
template <class T>
struct SpanElement<Span<T>> {
  using type = T;
};

template <class Qualified>
constexpr TypeShape shape_of() {
  using T = std::remove_cvref_t<Qualified>;
  using enum TypeShape::Leaf;
  if constexpr (std::is_pointer_v<T>) {
    using Target = std::remove_pointer_t<T>;
    return detail::shape_of<Target>().behind(TypeShape::Access::pointer, std::is_const_v<Target>);
  } else if constexpr (requires { typename SpanElement<T>::type; }) {
    using Target = typename SpanElement<T>::type;
    return detail::shape_of<Target>().behind(TypeShape::Access::span, std::is_const_v<Target>);
  } else if constexpr (std::is_void_v<T>) {
    return {.leaf = untyped};
  } else if constexpr (std::is_same_v<T, bool>) {
    return {.leaf = boolean, .leaf_size = sizeof(T)};
  } else if constexpr (std::is_same_v<T, char>) {
    return {.leaf = character, .leaf_size = sizeof(T)};
  } else if constexpr (std::is_integral_v<T>) {
    return {.leaf = std::is_signed_v<T> ? signed_integer : unsigned_integer,
            .leaf_size = sizeof(T)};
  } else if constexpr (std::is_floating_point_v<T>) {
    return {.leaf = floating, .leaf_size = sizeof(T)};
  } else if constexpr (std::is_class_v<T> || std::is_union_v<T> || std::is_enum_v<T>) {
    return {.leaf = named, .leaf_name = detail::name_hash(detail::type_name<T>())};
  } else {
    return {};
  }
}

/// Whether the bytes of a `given` argument mean what a kernel that takes `wanted` expects. Integers
/// of one size and sign are alike, and a pointer may gain `const` or become `void*`. True whenever
/// too little is known.
constexpr bool fits(const TypeShape& given, const TypeShape& wanted) {
  using enum TypeShape::Leaf;
  const auto opaque = [](const TypeShape& s) {
    return s.leaf == unknown && s.access == TypeShape::Access::value;
  };
  if (opaque(given) || opaque(wanted)) return true;
  if (given.access != wanted.access) return false;
  if (given.leaf == unknown || wanted.leaf == unknown) return true;
  if (given.const_target && !wanted.const_target) return false;
  if (wanted.leaf == untyped && wanted.inner_pointers == 0) return true;
  if (given.inner_pointers != wanted.inner_pointers || given.leaf_size != wanted.leaf_size)
    return false;
  if (given.leaf == wanted.leaf) {
    return given.leaf_name == wanted.leaf_name || given.leaf_name == 0 || wanted.leaf_name == 0;
  }
  const auto integer = [](const TypeShape& s) {
    return s.leaf == signed_integer || s.leaf == unsigned_integer;
  };
  return (given.leaf == character && integer(wanted)) ||
         (wanted.leaf == character && integer(given));
}

/// One type in a mangled name.
struct NamedType {
  std::string text;  // such as `float const*`
  TypeShape shape{};
  bool is_const = false;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

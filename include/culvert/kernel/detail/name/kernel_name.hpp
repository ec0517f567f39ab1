#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/kernel/detail/name/demangle.hpp>
#include <culvert/kernel/detail/name/release_namespace.hpp>
#include <culvert/kernel/detail/name/type_shape.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The types' texts, separated by commas.
inline std::string join_types(const List<NamedType>& types) {
  std::string text;
  for (const NamedType& type : types) text += (text.empty() ? "" : ", ") + type.text;
  return text;
}

/// What a kernel's symbol says about it.
struct KernelName {
  std::string plain;               // `ns::fill`; the symbol itself if that is not mangled
  std::string template_arguments;  // `<float, 4>`, or nothing
  List<NamedType> parameters;  // all if `complete`, otherwise the leading ones that could be read
  bool complete = false;

  std::string signature() const {
    return plain + template_arguments + '(' + join_types(parameters) + ')';
  }
};

/// Reads the part of the Itanium C++ ABI's mangling that kernels commonly use. At anything else
/// (expressions, lambdas, function types) it stops, because every later back-reference would be a
/// guess.
class NameReader {
 public:
  explicit NameReader(std::string_view symbol) : rest_(without_static_prefix(symbol)) {}

  KernelName read() && {
    const std::string_view symbol = rest_;
    Entry name;
    const bool named = take("_Z") && read_name(name, /*of_kernel=*/true);
    if (kernel_.plain.empty()) kernel_.plain = symbol;
    if (named && (kernel_.template_arguments.empty() || take("v")))
      kernel_.complete = read_parameters();
    return std::move(kernel_);
  }

 private:
  // What a back-reference stands for: one type or scope, or the members of a parameter pack.
  struct Entry {
    List<NamedType> types;
    bool unexpanded = false;
    bool dependent = false;  // mentions a template parameter
  };

  // A few back-references can describe an astronomically long type.
  static constexpr std::size_t max_text = std::size_t{1} << 14U;
  static constexpr int max_depth = 64;

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  bool at_digit() const { return !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9'; }

  bool read_number(std::size_t base, std::size_t& value) {
    constexpr std::string_view digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const std::size_t before = rest_.size();
    for (value = 0; !rest_.empty() && digits.find(rest_[0]) < base; rest_.remove_prefix(1)) {
      value = (value * base) + digits.find(rest_[0]);
      if (value > max_text) return false;
    }
    return rest_.size() < before;
  }

  // `_` is the first of the table, `0_` the second.
  bool read_reference(std::size_t base, const List<Entry>& table, Entry& out) {
    std::size_t index = 0;
    if (!take("_")) {
      if (!read_number(base, index) || !take("_")) return false;
      ++index;
    }
    if (index >= table.size()) return false;
    out = table[index];
    return true;
  }

  bool read_substitution(Entry& out) { return read_reference(36, substitutions_, out); }

  bool read_template_parameter(Entry& out) {
    if (!read_reference(10, kernel_arguments_, out)) return false;
    out.dependent = true;
    return true;
  }

  bool remember(const Entry& entry) {
    substitutions_.push_back(entry);
    return join_types(entry.types).size() <= max_text;
  }

  bool read_identifier(Entry& scope) {
    std::size_t length = 0;
    if (!read_number(10, length) || length == 0 || length > rest_.size()) return false;
    const std::string_view word = rest_.substr(0, length);
    rest_.remove_prefix(length);
    NamedType& type = scope.types[0];
    if (type.text == "culvert" && is_release_namespace(word)) return true;
    if (type.text.empty() && word.starts_with(internal_scope)) return true;
    if (!type.text.empty()) type.text += "::";
    type.text += word.starts_with("_GLOBAL__N") ? "(anonymous namespace)" : word;
    type.is_const = false;
    // A member of a dependent scope, such as `T::type`, may be another name for anything.
    type.shape =
        scope.dependent ? TypeShape{} : TypeShape{TypeShape::Leaf::named, 0, name_hash(type.text)};
    return true;
  }

  bool read_literal(Entry& out) {
    Entry type;
    if (!read_type(type) || type.types.size() != 1) return false;
    std::string value = take("n") ? "-" : "";
    for (; at_digit(); rest_.remove_prefix(1)) value += rest_[0];
    const NamedType& kind = type.types[0];
    if (kind.shape.leaf == TypeShape::Leaf::boolean) value = value == "0" ? "false" : "true";
    if (kind.shape.leaf == TypeShape::Leaf::named) value = '(' + kind.text + ')' + value;
    out.types = List<NamedType>::only({value});
    return take("E");
  }

  bool read_argument(Entry& out) {
    if (take("L")) return read_literal(out);
    if (take("XT")) return read_template_parameter(out) && take("E");
    if (!take("J")) return read_type(out);
    while (!take("E")) {
      Entry member;
      if (rest_.starts_with('J') || !read_argument(member) || !append(out, member)) return false;
    }
    out.unexpanded = true;
    return true;
  }

  static bool append(Entry& list, const Entry& more) {
    for (const NamedType& type : more.types) list.types.push_back(type);
    list.dependent = list.dependent || more.dependent;
    return join_types(list.types).size() <= max_text;
  }

  bool read_template_arguments(Entry& name, bool of_kernel) {
    List<Entry> arguments;
    Entry all;
    while (!take("E")) {
      const bool pack = rest_.starts_with('J');
      Entry& argument = arguments.push_back({});
      if (!read_argument(argument) || (argument.unexpanded && !pack) || !append(all, argument))
        return false;
    }
    NamedType& type = name.types[0];
    if (type.text == "culvert::Span" && all.types.size() == 1) {
      type.shape = all.types[0].shape.behind(TypeShape::Access::span, all.types[0].is_const);
    }
    const std::string list = '<' + join_types(all.types) + '>';
    type.text += list;
    name.dependent = name.dependent || all.dependent;
    if (of_kernel) {
      kernel_.template_arguments = list;
      kernel_arguments_ = std::move(arguments);
    }
    return true;
  }

  // Every prefix of a name can be referred back to, and so can the whole of it unless it is the
  // kernel's own.
  bool read_name(Entry& out, bool of_kernel) {
    const bool nested = take("N");
    out = {.types = List<NamedType>::only({})};
    bool fresh = false;  // `out` is not among the substitutions yet
    bool started = true;
    if (take("St")) {
      out.types[0].text = "std";
      started = false;
    } else if (take("S")) {
      if (!read_substitution(out)) return false;
    } else if (take("T")) {
      if (!read_template_parameter(out)) return false;
      fresh = true;
    } else {
      started = false;
    }
    while (nested ? !take("E") : !started || rest_.starts_with('I')) {
      if (out.unexpanded || out.types.size() != 1 || (fresh && !remember(out))) return false;
      if (started && take("I")) {
        if (out.dependent)
          out.types[0].shape = {};  // the template itself is a parameter, perhaps an alias
        if (!read_template_arguments(out, of_kernel)) return false;
        if (!nested) return of_kernel || remember(out);
      } else {
        take("L");  // internal linkage
        if (!read_identifier(out)) return false;
        if (of_kernel) kernel_.plain = out.types[0].text;
      }
      fresh = started = true;
    }
    return started && (of_kernel || !fresh || remember(out));
  }

  bool read_builtin(Entry& out) {
    struct Builtin {
      std::string_view code;
      std::string_view text;
      TypeShape shape;
    };
    static constexpr Builtin builtins[] = {
        {"v", "void", shape_of<void>()},
        {"b", "bool", shape_of<bool>()},
        {"c", "char", shape_of<char>()},
        {"a", "signed char", shape_of<signed char>()},
        {"h", "unsigned char", shape_of<unsigned char>()},
        {"s", "short", shape_of<short>()},
        {"t", "unsigned short", shape_of<unsigned short>()},
        {"i", "int", shape_of<int>()},
        {"j", "unsigned int", shape_of<unsigned>()},
        {"l", "long", shape_of<long>()},
        {"m", "unsigned long", shape_of<unsigned long>()},
        {"x", "long long", shape_of<long long>()},
        {"y", "unsigned long long", shape_of<unsigned long long>()},
        {"f", "float", shape_of<float>()},
        {"d", "double", shape_of<double>()},
        {"w", "wchar_t", shape_of<wchar_t>()},
        {"Du", "char8_t", shape_of<char8_t>()},
        {"Ds", "char16_t", shape_of<char16_t>()},
        {"Di", "char32_t", shape_of<char32_t>()},
        {"e", "long double", {}},
        {"n", "__int128", {}},
        {"o", "unsigned __int128", {}},
        {"g", "__float128", {}},
        {"Dn", "decltype(nullptr)", {}},
    };
    for (const Builtin& builtin : builtins) {
      if (!take(builtin.code)) continue;
      out.types = List<NamedType>::only({std::string(builtin.text), builtin.shape});
      return true;
    }
    return false;
  }

  bool read_qualified(Entry& out) {
    take("r");
    const bool is_volatile = take("V");
    const bool is_const = take("K");
    if (!read_type(out)) return false;
    for (NamedType& type : out.types) {
      if (is_const && !type.is_const) type.text += " const";
      if (is_volatile) type.text += " volatile";
      type.is_const = type.is_const || is_const;
    }
    return true;
  }

  bool read_array(Entry& out) {
    std::size_t extent = 0;
    if (!read_number(10, extent) || !take("_") || !read_type(out)) return false;
    for (NamedType& type : out.types) type = {type.text + '[' + std::to_string(extent) + ']'};
    return true;
  }

  bool read_compound(Entry& out) {
    if (take("P")) {
      if (!read_type(out)) return false;
      for (NamedType& type : out.types) {
        type = {type.text + '*', type.shape.behind(TypeShape::Access::pointer, type.is_const)};
      }
    } else if (take("Dp")) {
      if (!read_type(out) || !std::exchange(out.unexpanded, false)) return false;
    } else if (take("A")) {
      if (!read_array(out)) return false;
    } else if (rest_.find_first_of("rVK") == 0) {
      if (!read_qualified(out)) return false;
    } else {
      return read_name(out, /*of_kernel=*/false);
    }
    return remember(out);
  }

  bool read_type(Entry& out) {
    const bool read = ++depth_ <= max_depth && (read_builtin(out) || read_compound(out));
    --depth_;
    return read;
  }

  bool read_parameters() {
    if (rest_.empty()) return false;  // a variable
    if (rest_ == "v") return true;
    while (!rest_.empty()) {
      Entry parameter;
      if (!read_type(parameter) || parameter.unexpanded) return false;
      for (const NamedType& type : parameter.types) kernel_.parameters.push_back(type);
    }
    return true;
  }

  std::string_view rest_;
  KernelName kernel_;
  List<Entry> substitutions_;
  List<Entry> kernel_arguments_;
  int depth_ = 0;
};

inline KernelName read_kernel_name(std::string_view symbol) { return NameReader(symbol).read(); }

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

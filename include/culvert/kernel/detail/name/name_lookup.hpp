#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/kernel/detail/name/demangle.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Drops what may differ between two spellings of one name: spaces, and the suffixes of integer
/// literals.
std::string comparable_name(std::string_view name);

/// Other names for symbols, such as the spelling with which a template instance was asked for.
class Aliases {
 public:
  void add(std::string_view name, std::string symbol);

  void add(const Aliases& others) {
    for (const Entry& entry : others.entries_) entries_.push_back(entry);
  }

  /// The symbol, or null.
  [[nodiscard]] const std::string* find(std::string_view name) const;

 private:
  struct Entry {
    std::string name;
    std::string symbol;
  };
  List<Entry> entries_;
};

/// Symbols, with the ways to spell each worked out beforehand.
class NameIndex {
 public:
  void add(std::string symbol);

  /// The indices of the symbols that `name` can mean. It may be a symbol, or a C++ name with or
  /// without namespaces, template arguments and parameters. A symbol beats a whole name, which
  /// beats one that leaves outer namespaces out, which beats one that leaves out inner ones: a
  /// symbol does not tell which of those are inline.
  [[nodiscard]] List<std::size_t> match(std::string_view name) const;

  [[nodiscard]] const List<std::string>& symbols() const noexcept { return symbols_; }

 private:
  static constexpr std::size_t spellings_each = 3;

  List<std::string> symbols_;
  /// Each symbol's plain name, that with its template arguments, and that with its parameters.
  List<std::string> spellings_;
};

/// The symbols in readable form, for an error. A long list is cut short.
std::string list_symbols(const List<std::string>& symbols);

/// Why a name picks no single kernel, or whatever else `what` is, given what `match` found.
std::string explain_lookup(const List<std::string>& symbols, const List<std::size_t>& matches,
                           const std::string& what = "kernel");

/// The symbol of the variable `ns::name`. A variable outside any namespace is not mangled.
std::string variable_symbol(std::string_view name);

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/kernel/detail/name/name_lookup.ipp>
#endif

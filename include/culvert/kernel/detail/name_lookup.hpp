#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/kernel/detail/demangle.hpp>
#include <culvert/kernel/detail/kernel_name.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace culvert::detail {

/// Drops what may differ between two spellings of one name: spaces, and the suffixes of integer
/// literals.
inline std::string comparable_name(std::string_view name) {
  if (name.starts_with("::")) name.remove_prefix(2);
  std::string text;
  bool in_word = false;
  bool in_number = false;
  for (const char c : name) {
    if (in_number && std::string_view("uUlL").find(c) != std::string_view::npos) continue;
    const bool digit = c >= '0' && c <= '9';
    in_number = digit && (in_number || !in_word);
    in_word = digit || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (c != ' ') text += c;
  }
  return text;
}

/// Other names for symbols, such as the spelling with which a template instance was asked for.
class Aliases {
 public:
  void add(std::string_view name, std::string symbol) {
    entries_.push_back({comparable_name(name), std::move(symbol)});
  }

  /// The symbol, or null.
  [[nodiscard]] const std::string* find(std::string_view name) const {
    const std::string wanted = comparable_name(name);
    for (const Entry& entry : entries_) {
      if (entry.name == wanted) return &entry.symbol;
    }
    return nullptr;
  }

 private:
  struct Entry {
    std::string name;
    std::string symbol;
  };
  List<Entry> entries_;
};

/// The indices of the `symbols` that `name` can mean. It may be a symbol, or a C++ name with or
/// without namespaces, template arguments and parameters. A symbol beats a whole name, which beats
/// one that leaves namespaces out.
inline List<std::size_t> match_symbols(const List<std::string>& symbols, std::string_view name) {
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i] == name) return List<std::size_t>::only(i);
  }
  const std::string wanted = comparable_name(name);
  const std::string scoped = "::" + wanted;
  List<std::size_t> whole;
  List<std::size_t> partial;
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    const KernelName kernel = read_kernel_name(symbols[i]);
    bool is_whole = false;
    bool is_partial = false;
    for (const std::string& spelling :
         {kernel.plain, kernel.plain + kernel.template_arguments, demangle(symbols[i])}) {
      const std::string text = comparable_name(spelling);
      is_whole = is_whole || text == wanted;
      is_partial = is_partial || text.ends_with(scoped);
    }
    if (is_whole) whole.push_back(i);
    if (is_partial) partial.push_back(i);
  }
  return whole.empty() && !name.starts_with("::") ? partial : whole;
}

/// The symbols in readable form, for an error. A long list is cut short.
inline std::string list_symbols(const List<std::string>& symbols) {
  constexpr std::size_t most = 32;
  std::string text;
  for (std::size_t i = 0; i < symbols.size() && i < most; ++i)
    text += (i == 0 ? "`" : ", `") + demangle(symbols[i]) + '`';
  if (symbols.size() > most) text += " and " + std::to_string(symbols.size() - most) + " more";
  return text;
}

/// Why `name` picks no single kernel, given what `match_symbols` found.
inline std::string explain_lookup(const List<std::string>& symbols,
                                  const List<std::size_t>& matches) {
  if (symbols.empty()) return "the module has no kernels";
  if (matches.empty()) return "the module has no such kernel; it has " + list_symbols(symbols);
  List<std::string> candidates;
  candidates.reserve(matches.size());
  for (const std::size_t index : matches) candidates.push_back(symbols[index]);
  return "the name is ambiguous; ask for one of " + list_symbols(candidates);
}

/// The symbol of the variable `ns::name`. A variable outside any namespace is not mangled.
inline std::string variable_symbol(std::string_view name) {
  if (name.starts_with("::")) name.remove_prefix(2);
  if (name.find("::") == std::string_view::npos) return std::string(name);
  std::string symbol = "_ZN";
  while (true) {
    const std::string_view word = name.substr(0, name.find("::"));
    symbol += std::to_string(word.size());
    symbol += word;
    if (word.size() == name.size()) return symbol + 'E';
    name.remove_prefix(word.size() + 2);
  }
}

}  // namespace culvert::detail

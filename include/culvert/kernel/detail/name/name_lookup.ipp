#pragma once

#include <culvert/kernel/detail/name/kernel_name.hpp>
#include <culvert/kernel/detail/name/name_lookup.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY std::string comparable_name(std::string_view name) {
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

CULVERT_DETAIL_BODY void Aliases::add(std::string_view name, std::string symbol) {
  entries_.push_back({comparable_name(name), std::move(symbol)});
}

CULVERT_DETAIL_BODY const std::string* Aliases::find(std::string_view name) const {
  const std::string wanted = comparable_name(name);
  for (const Entry& entry : entries_) {
    if (entry.name == wanted) return &entry.symbol;
  }
  return nullptr;
}

CULVERT_DETAIL_BODY void NameIndex::add(std::string symbol) {
  const KernelName name = read_kernel_name(symbol);
  spellings_.push_back(comparable_name(name.plain));
  spellings_.push_back(comparable_name(name.plain + name.template_arguments));
  spellings_.push_back(comparable_name(demangle(symbol)));
  symbols_.push_back(std::move(symbol));
}

/// Whether `wanted` is `spelling` without some of the namespaces in its first `scopes` characters.
/// With `outermost` it must keep the first one that has a name.
inline bool leaves_scopes_out(std::string_view spelling, std::size_t scopes,
                              std::string_view wanted, bool outermost) noexcept {
  for (std::size_t at = 0; at < scopes;) {
    const std::string_view scope = spelling.substr(at, spelling.find("::", at) + 2 - at);
    if (wanted.starts_with(scope)) {
      wanted.remove_prefix(scope.size());
      outermost = false;
    } else if (outermost && !scope.starts_with('(')) {
      return false;
    }
    at += scope.size();
  }
  return wanted == spelling.substr(scopes);
}

CULVERT_DETAIL_BODY List<std::size_t> NameIndex::match(std::string_view name) const {
  for (std::size_t i = 0; i < symbols_.size(); ++i) {
    if (symbols_[i] == name) return List<std::size_t>::only(i);
  }
  const std::string wanted = comparable_name(name);
  const std::string scoped = "::" + wanted;
  const bool outermost = name.starts_with("::");
  constexpr std::size_t no_match = 3;
  std::size_t best = no_match;
  List<std::size_t> matches;
  for (std::size_t i = 0; i < symbols_.size(); ++i) {
    const std::string* const first = &spellings_[i * spellings_each];
    const std::size_t last_scope = first->rfind("::");
    const std::size_t scopes = last_scope == std::string::npos ? 0 : last_scope + 2;
    std::size_t rank = no_match;
    for (const std::string* text = first; text != first + spellings_each && rank != 0; ++text) {
      if (*text == wanted) {
        rank = 0;
      } else if (!outermost && text->ends_with(scoped)) {
        rank = 1;
      } else if (rank == no_match && scopes != 0 && text->starts_with(*first) &&
                 leaves_scopes_out(*text, scopes, wanted, outermost)) {
        rank = 2;
      }
    }
    if (rank < best) matches.clear();
    if (rank < best) best = rank;
    if (rank == best && rank != no_match) matches.push_back(i);
  }
  return matches;
}

CULVERT_DETAIL_BODY std::string list_symbols(const List<std::string>& symbols) {
  constexpr std::size_t most = 32;
  std::string text;
  for (std::size_t i = 0; i < symbols.size() && i < most; ++i)
    text += (i == 0 ? "`" : ", `") + demangle(symbols[i]) + '`';
  if (symbols.size() > most) text += " and " + std::to_string(symbols.size() - most) + " more";
  return text;
}

CULVERT_DETAIL_BODY std::string explain_lookup(const List<std::string>& symbols,
                                               const List<std::size_t>& matches,
                                               const std::string& what) {
  if (symbols.empty()) return "the module has no " + what + "s";
  if (matches.empty())
    return "the module has no such " + what + "; it has " + list_symbols(symbols);
  List<std::string> candidates;
  candidates.reserve(matches.size());
  for (const std::size_t index : matches) candidates.push_back(symbols[index]);
  return "the name is ambiguous; ask for one of " + list_symbols(candidates);
}

CULVERT_DETAIL_BODY std::string variable_symbol(std::string_view name) {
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

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// The text of a tracker's CSV. It is a stored format: see docs/memory-tracking.md.

#include <culvert/memory/memory_counters.hpp>
#include <culvert/memory/named_scope.hpp>

#include <string>
#include <string_view>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

struct TrackingRow {
  std::int64_t timestamp_us = 0;
  MemoryCounters kinds[tracked_kinds]{};
  ScopeLabel scope{};
};

inline std::string tracking_header() {
  std::string line = "timestamp_us";
  for (const char* kind : tracked_kind_names) {
    for (const char* column : {"_current", "_peak", "_total_alloc", "_total_freed"}) {
      line += text({",", kind, column});
    }
  }
  return line + ",nvtx_depth,nvtx_range\n";
}

/// Whether a spreadsheet might take `name` for a formula, a number, a date or a truth value.
inline bool needs_text_mark(std::string_view name) {
  if (name.empty() || name[0] == '_' || static_cast<unsigned char>(name[0]) >= 0x80) return false;
  std::string word;
  for (const char c : name) {
    const char lower = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    if (lower < 'a' || lower > 'z') break;
    word += lower;
  }
  if (word.empty()) return true;
  const std::string_view rest = name.substr(word.size());
  if (rest.empty()) return word == "true" || word == "false";
  if (word.size() < 3 || rest.find_first_not_of("0123456789 ,./:-") != std::string_view::npos) {
    return false;
  }
  for (const std::string_view month :
       {"january", "february", "march", "april", "may", "june", "july", "august", "september",
        "october", "november", "december"}) {
    if (month.starts_with(word)) return true;
  }
  return false;
}

inline std::string quote_name(std::string_view name) {
  std::string field = needs_text_mark(name) ? "\"'" : "\"";
  for (const char c : name) {
    if (c == '"') field += '"';
    field += static_cast<unsigned char>(c) < 0x20 ? ' ' : c;  // So that a row is one line.
  }
  return field + '"';
}

inline std::string tracking_line(const TrackingRow& row) {
  std::string line = text({row.timestamp_us});
  for (const MemoryCounters& kind : row.kinds) {
    line += text({",", kind.current, ",", kind.peak, ",", kind.total_alloc, ",", kind.total_freed});
  }
  return line + text({",", row.scope.depth, ",", quote_name(row.scope.name), "\n"});
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

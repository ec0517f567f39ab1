#pragma once

// The Trace Event format. Calls no CUDA.

#include <culvert/core/detail/text.hpp>

#include <cstdint>
#include <string>
#include <string_view>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
namespace monitoring {

/// The length of the well-formed UTF-8 sequence of several bytes that `rest` starts with, or zero.
inline std::size_t sequence_length(std::string_view rest) noexcept {
  const auto lead = static_cast<unsigned char>(rest[0]);
  const std::size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || rest.size() < length) return 0;
  std::uint32_t point = lead & (0x7FU >> length);
  for (std::size_t i = 1; i != length; ++i) {
    const auto next = static_cast<unsigned char>(rest[i]);
    if ((next & 0xC0) != 0x80) return 0;
    point = point << 6 | (next & 0x3FU);
  }
  const std::uint32_t least = length == 4 ? 0x10000 : length == 3 ? 0x800 : 0x80;
  return point < least || point > 0x10FFFF || (point >= 0xD800 && point <= 0xDFFF) ? 0 : length;
}

/// `raw` as a JSON string. A byte that is not UTF-8 becomes the replacement character.
CULVERT_DETAIL_OUT_OF_LINE inline std::string json_string(std::string_view raw) {
  std::string out = "\"";
  for (std::size_t length = 1; !raw.empty(); raw.remove_prefix(length)) {
    const auto byte = static_cast<unsigned char>(raw[0]);
    length = byte < 0x80 ? 1 : sequence_length(raw);
    if (length == 0) {
      out += "\\ufffd";
      length = 1;
    } else if (byte < 0x20) {
      out += byte < 0x10 ? "\\u000" : "\\u001";
      out += "0123456789abcdef"[byte % 16];
    } else {
      if (byte == '"' || byte == '\\') out += '\\';
      out += raw.substr(0, length);
    }
  }
  return out += '"';
}

/// In microseconds, with a point whatever the locale.
CULVERT_DETAIL_OUT_OF_LINE inline std::string json_time(std::int64_t nanoseconds) {
  if (nanoseconds < 0) nanoseconds = 0;
  std::string out = text({nanoseconds / 1000, 1000 + nanoseconds % 1000});
  out[out.size() - 4] = '.';
  return out;
}

/// Where an event is drawn: the host is process 1, and device `n` is process `n + 2`.
struct Row {
  int process = 0;
  std::uint64_t thread = 0;
};

/// One line of the file. Each of `fields` starts with a comma.
CULVERT_DETAIL_OUT_OF_LINE inline std::string json_event(const char* phase, const Row& row,
                                                         std::int64_t time, Pieces fields) {
  return text({"{\"ph\":\"", phase, "\",\"pid\":", row.process, ",\"tid\":", row.thread,
               ",\"ts\":", json_time(time), text(fields), "},\n"});
}

/// `what` is "process" or "thread".
CULVERT_DETAIL_OUT_OF_LINE inline std::string json_title(const Row& row, const char* what,
                                                         const std::string& name) {
  return json_event("M", row, 0,
                    {",\"name\":\"", what, "_name\",\"args\":{\"name\":", json_string(name), "}"});
}

}  // namespace monitoring
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

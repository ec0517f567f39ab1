#pragma once

#include <culvert/kernel/detail/image/byte_reader.hpp>
#include <culvert/kernel/detail/image/cubin_check.hpp>

#include <cstdint>
#include <string>
#include <string_view>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba";
inline constexpr std::uint64_t fatbin_ptx_kind = 1;
inline constexpr std::uint64_t fatbin_cubin_kind = 2;
inline constexpr std::uint64_t fatbin_compression_flags = 0x1000U | 0x2000U | 0x8000U;

/// What is wrong with one entry of a fatbin, or nothing. A compressed payload is checked for its
/// sizes only.
inline std::string fatbin_entry_problem(std::string_view header, std::string_view payload) {
  if (auto found =
          overrun("its name", header, read_field(header, 32, 4), read_field(header, 36, 4));
      !found.empty()) {
    return found;
  }
  if (const std::uint64_t at = read_field(header, 20, 4); at != 0) {
    if (!holds(header, at, 8) ||
        !holds(header, read_field(header, at, 4), read_field(header, at + 4, 4))) {
      return "its compiler options lie outside its header";
    }
  }
  if ((read_field(header, 40, 8) & fatbin_compression_flags) != 0) {
    if (const std::uint64_t expanded = read_field(header, 56, 8); expanded > max_image_bytes) {
      return "it would decompress to " + std::to_string(expanded) + " bytes, and the limit is " +
             std::to_string(max_image_bytes);
    }
    return overrun("its compressed code", payload, 0, read_field(header, 16, 4));
  }
  const std::uint64_t kind = read_field(header, 0, 2);
  if (kind == fatbin_ptx_kind && payload.find('\0') == std::string_view::npos)
    return "its PTX has no end";
  return kind == fatbin_cubin_kind ? CubinCheck(payload).problem() : std::string();
}

/// The first thing found wrong with a fatbin, or nothing. Every entry must lie inside it.
inline std::string fatbin_problem(std::string_view fatbin) {
  constexpr std::uint64_t least_header = 16;
  constexpr std::uint64_t least_entry_header = 64;

  if (auto found = overrun("the header", fatbin, 0, least_header); !found.empty()) return found;
  const std::uint64_t start = read_field(fatbin, 6, 2);
  const std::uint64_t size = read_field(fatbin, 8, 8);
  if (start < least_header)
    return "its header claims " + std::to_string(start) + " bytes, and needs at least 16";
  if (auto found = overrun("the list of entries", fatbin, start, size); !found.empty())
    return found;
  if (size == 0) return "it has no entries";

  fatbin = fatbin.substr(0, start + size);
  for (std::uint64_t at = start, index = 0; at < fatbin.size(); ++index) {
    const std::string entry = "entry " + std::to_string(index);
    const std::uint64_t header_size = read_field(fatbin, at + 4, 4);
    const std::uint64_t payload_size = read_field(fatbin, at + 8, 8);
    if (header_size < least_entry_header)
      return entry + " has a header of " + std::to_string(header_size) +
             " bytes, and needs at least 64";
    if (auto found = overrun(entry, fatbin, at + header_size, payload_size); !found.empty())
      return found;
    const std::string found = fatbin_entry_problem(fatbin.substr(at, header_size),
                                                   fatbin.substr(at + header_size, payload_size));
    if (!found.empty()) return "in " + entry + ", " + found;
    at += header_size + payload_size;
  }
  return {};
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

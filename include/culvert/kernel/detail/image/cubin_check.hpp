#pragma once

#include <culvert/kernel/detail/image/byte_reader.hpp>

#include <cstdint>
#include <string>
#include <string_view>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline constexpr std::string_view elf_magic = "\177ELF";

/// Whether an ELF file holds GPU code, rather than a host's. True of one too short to tell.
constexpr bool is_cuda_elf(std::string_view elf) {
  constexpr std::uint64_t cuda_machine = 190;
  return !holds(elf, 18, 2) || read_field(elf, 18, 2) == cuda_machine;
}

/// Reads a cubin's section table. A field that lies outside the file reads as 0.
class CubinLayout {
 public:
  explicit CubinLayout(std::string_view elf) : elf_(elf) {}

  /// Whether the file ends one byte short of the end of its last table, as CuPy's do. That byte is
  /// the top of a 64-bit size, and so zero.
  bool lacks_last_zero() const {
    const std::uint64_t whole = elf_.size() + 1;
    return field(32, 8) + (field(56, 2) * segment_size) == whole ||
           field(40, 8) + (section_count() * section_size) == whole;
  }

 protected:
  static constexpr std::uint64_t header_size = 64;
  static constexpr std::uint64_t section_size = 64;
  static constexpr std::uint64_t segment_size = 56;
  static constexpr std::uint64_t symbol_size = 24;
  static constexpr std::uint64_t first_reserved_index = 0xff00;

  enum SectionType : std::uint32_t {  // NOLINT(performance-enum-size): the width of the field
    unused = 0,
    symbols = 2,
    strings = 3,
    relocations_with_addends = 4,
    no_bits = 8,
    relocations = 9,
    cuda_global = 0x70000007,
    cuda_local = 0x70000009,
    cuda_shared = 0x7000000a,
    cuda_reserved_shared = 0x70000015,
  };

  struct Section {
    std::uint64_t name, type, offset, size, link, entry_size;

    // Sections of the types below have no bytes in the file: at most they reserve GPU memory.
    bool has_contents() const {
      return type != unused && type != no_bits && type != cuda_global && type != cuda_local &&
             type != cuda_shared && type != cuda_reserved_shared;
    }
  };

  std::uint64_t field(std::uint64_t offset, unsigned size) const {
    return read_field(elf_, offset, size);
  }

  Section section(std::uint64_t index) const {
    const std::uint64_t at = field(40, 8) + (index * section_size);
    return {field(at, 4),      field(at + 4, 4),  field(at + 24, 8),
            field(at + 32, 8), field(at + 40, 4), field(at + 56, 8)};
  }

  // Numbers too large for the header are kept in section 0.
  std::uint64_t section_count() const { return field(60, 2) != 0 ? field(60, 2) : section(0).size; }
  std::uint64_t names_index() const {
    return field(62, 2) != 0xffff ? field(62, 2) : section(0).link;
  }

  std::string_view elf_;
};

/// Checks that everything a cubin's tables point at lies inside it. The driver is given no length,
/// and trusts them.
class CubinCheck : CubinLayout {
 public:
  using CubinLayout::CubinLayout;

  /// The first thing found wrong. Empty if there is none.
  std::string problem() const {
    if (auto found = overrun("the ELF header", elf_, 0, header_size); !found.empty()) return found;
    if (!elf_.starts_with(elf_magic) || !is_cuda_elf(elf_))
      return "it is not an ELF file for a CUDA GPU";
    if (elf_[4] != 2 || elf_[5] != 1) return "it is not a 64-bit little-endian ELF file";
    if (auto found = sections_problem(); !found.empty()) return found;
    return segments_problem();
  }

 private:
  bool has_string(std::uint64_t table_index, std::uint64_t offset) const {
    const Section table = section(table_index);
    return table.type == strings && offset < table.size &&
           field(table.offset + table.size - 1, 1) == 0;
  }

  std::string sections_problem() const {
    if (field(58, 2) != section_size)
      return "its section headers have " + std::to_string(field(58, 2)) + " bytes, not 64";
    if (auto found = overrun("the section table", elf_, field(40, 8), section_size); !found.empty())
      return found;
    const std::uint64_t count = section_count();
    if (count > max_image_bytes || names_index() >= count)
      return "its section count or name table is impossible";
    if (auto found = overrun("the section table", elf_, field(40, 8), count * section_size);
        !found.empty())
      return found;

    std::uint64_t table_bytes = 0;
    for (std::uint64_t i = 1; i < count; ++i) {
      const Section part = section(i);
      if (part.has_contents() && !holds(elf_, part.offset, part.size)) {
        return overrun("section " + std::to_string(i), elf_, part.offset, part.size);
      }
      if (part.link >= count || !has_string(names_index(), part.name)) {
        return "section " + std::to_string(i) + " has a name or a link that does not exist";
      }
      if (entry_size(part) != 0) table_bytes += part.size;
    }
    if (table_bytes > elf_.size())
      return "its symbol and relocation tables overlap";  // and would take long to walk
    for (std::uint64_t i = 1; i < count; ++i) {
      if (!entries_are_sound(section(i)))
        return "section " + std::to_string(i) +
               " refers to a name, symbol or section that does not exist";
    }
    return {};
  }

  static std::uint64_t entry_size(const Section& table) {
    if (table.type == symbols || table.type == relocations_with_addends) return symbol_size;
    return table.type == relocations ? 16 : 0;
  }

  bool entries_are_sound(const Section& table) const {
    const std::uint64_t step = entry_size(table);
    if (step == 0 || table.size == 0) return true;
    if (table.entry_size != step || table.size % step != 0) return false;
    const Section linked = section(table.link);
    for (std::uint64_t at = table.offset; at < table.offset + table.size; at += step) {
      if (table.type == symbols) {
        const std::uint64_t home = field(at + 6, 2);
        if (!has_string(table.link, field(at, 4)) ||
            (home >= section_count() && home < first_reserved_index))
          return false;
      } else if (!linked.has_contents() || field(at + 12, 4) >= linked.size / symbol_size) {
        return false;
      }
    }
    return true;
  }

  std::string segments_problem() const {
    const std::uint64_t table = field(32, 8);
    const std::uint64_t count = field(56, 2);
    if (count == 0) return {};
    if (field(54, 2) != segment_size)
      return "its segment headers have " + std::to_string(field(54, 2)) + " bytes, not 56";
    if (auto found = overrun("the segment table", elf_, table, count * segment_size);
        !found.empty())
      return found;
    for (std::uint64_t i = 0; i < count; ++i) {
      const std::uint64_t offset = field(table + (i * segment_size) + 8, 8);
      const std::uint64_t size = field(table + (i * segment_size) + 32, 8);
      if (size != 0 && !holds(elf_, offset, size))
        return overrun("segment " + std::to_string(i), elf_, offset, size);
    }
    return {};
  }
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// Where the list of `ReleaseEntry`s starts. No symbol leads there, because an executable, a DLL or
// a library with a version script does not export one. Every release must find the same place.

#include <culvert/core/detail/platform.hpp>

#include <atomic>
#include <cstdio>
#include <cstring>

// Declared here, since <windows.h> and <link.h> would bring users thousands of macros.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#if defined(_WIN32)
struct _SECURITY_ATTRIBUTES;
extern "C" {
__declspec(dllimport) unsigned long __stdcall GetCurrentProcessId();
__declspec(dllimport) void* __stdcall CreateFileMappingA(void*, _SECURITY_ATTRIBUTES*,
                                                         unsigned long, unsigned long,
                                                         unsigned long, const char*);
__declspec(dllimport) void* __stdcall MapViewOfFile(void*, unsigned long, unsigned long,
                                                    unsigned long, unsigned long long);
}
#elif defined(__linux__)
struct dl_phdr_info;
extern "C" __attribute__((visibility("default"))) int dl_iterate_phdr(int (*)(dl_phdr_info*,
                                                                              std::size_t, void*),
                                                                      void*);
#endif
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The state of one release. Never removed from its list. Every release defines it alike.
struct ReleaseEntry {
  int version = 0;
  int dialect = 0;  ///< Tells apart standard libraries whose types differ in layout.
  void* state = nullptr;
  ReleaseEntry* older = nullptr;
};

using ReleaseList = std::atomic<ReleaseEntry*>;

/// Where no other place can be found. Only libraries that export it share it.
CULVERT_DETAIL_SHARED inline constinit ReleaseList exported_release_list{nullptr};

#if defined(_WIN32)

/// In a page that is named after the process, and lasts as long.
inline ReleaseList& release_list() noexcept {
  char name[48];
  std::snprintf(name, sizeof name, "Local\\culvert_releases_%lu", GetCurrentProcessId());
  constexpr unsigned long read_write = 4;
  constexpr unsigned long map_write = 2;
  void* const no_file = reinterpret_cast<void*>(-1LL);
  void* const page = CreateFileMappingA(no_file, nullptr, read_write, 0, sizeof(ReleaseList), name);
  void* const view = page != nullptr ? MapViewOfFile(page, map_write, 0, 0, 0) : nullptr;
  return view != nullptr ? *static_cast<ReleaseList*>(view) : exported_release_list;
}

#elif defined(__linux__)

/// `Elf64_Phdr`
struct ElfSegment {
  static constexpr std::uint32_t notes = 4;
  std::uint32_t type, flags;
  std::uint64_t offset, address, physical_address, file_bytes, bytes, alignment;
};

/// The start of `dl_phdr_info`.
struct ElfModule {
  std::uintptr_t base;
  const char* name;
  const ElfSegment* segments;
  std::uint16_t segment_count;
};

/// The list that Culvert's first note in a segment of notes points to, or null.
inline ReleaseList* noted_list(char* next, const ElfSegment& segment) noexcept {
  const std::size_t unit = segment.alignment == 8 ? 8 : 4;
  const auto padded = [unit](std::size_t bytes) { return (bytes + unit - 1) / unit * unit; };
  struct {
    std::uint32_t name_bytes, value_bytes, type;
  } note{};
  for (const char* const end = next + segment.bytes; next + sizeof note <= end;) {
    std::memcpy(&note, next, sizeof note);
    const char* const name = next + sizeof note;
    char* const value = next + padded(sizeof note + note.name_bytes);
    next = value + padded(note.value_bytes);
    if (next <= end && note.type == 1 && note.name_bytes == 8 &&
        std::memcmp(name, "Culvert", 8) == 0) {
      std::int64_t distance = 0;
      std::memcpy(&distance, value, sizeof distance);
      return reinterpret_cast<ReleaseList*>(value + distance);
    }
  }
  return nullptr;
}

inline ReleaseList* first_noted_list() noexcept {
  const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* result) {
    ElfModule module{};
    std::memcpy(&module, info, sizeof module);
    ReleaseList*& list = *static_cast<ReleaseList**>(result);
    for (std::size_t i = 0; list == nullptr && i < module.segment_count; ++i) {
      const ElfSegment& segment = module.segments[i];
      if (segment.type != ElfSegment::notes) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers
      list = noted_list(reinterpret_cast<char*>(module.base + segment.address), segment);
    }
    return list != nullptr ? 1 : 0;
  };
  ReleaseList* list = nullptr;
  dl_iterate_phdr(visit, static_cast<void*>(&list));
  return list;
}

/// Each library has room for the list, and an ELF note that points to it. All take that of the
/// first one to be loaded, which stays first once it is pinned.
CULVERT_DETAIL_LOCAL inline ReleaseList& release_list() noexcept {
  asm(".pushsection .bss; .balign 8; 1: .zero 8; .popsection\n"
      ".pushsection .note.culvert, \"a\", %note; .balign 4\n"
      ".long 8, 8, 1; .asciz \"Culvert\"; .quad 1b - .; .popsection");
  for (ReleaseList* list = first_noted_list(); list != nullptr;) {
    pin_library(list);
    ReleaseList* const still_first = first_noted_list();  // It may have been unloaded meanwhile.
    if (still_first == list) return *list;
    list = still_first;
  }
  return exported_release_list;  // A linker script has dropped the notes.
}

#else

inline ReleaseList& release_list() noexcept { return exported_release_list; }

#endif

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <catch2/catch_test_macros.hpp>

#include <fstream>
#include <iterator>
#include <string>
#include <string_view>

namespace testing {

/// Where the build put `sample_kernels.cu` compiled as `form`: ptx, cubin, relocatable.cubin,
/// fatbin or compressed.fatbin.
inline std::string sample_path(std::string_view form) {
  if (form == "ptx") return SAMPLE_PTX;
  if (form == "cubin") return SAMPLE_CUBIN;
  if (form == "relocatable.cubin") return SAMPLE_RELOCATABLE_CUBIN;
  return form == "fatbin" ? SAMPLE_FATBIN : SAMPLE_COMPRESSED_FATBIN;
}

inline std::string sample_bytes(std::string_view form) {
  std::ifstream file(sample_path(form), std::ios::binary);
  REQUIRE(file.is_open());
  return {std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>()};
}

inline std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// ASCII text as UTF-16, without a byte-order mark.
inline std::string utf16(std::string_view text, bool big_endian) {
  std::string wide;
  for (const char c : text) wide += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return wide;
}

}  // namespace testing

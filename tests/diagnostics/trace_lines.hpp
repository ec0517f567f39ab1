#pragma once

#include "support/testing.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

namespace testing {

/// A temporary file for a trace, which has one event on each line.
struct TraceLines {
  TraceLines() = default;
  TraceLines(const TraceLines&) = delete;
  TraceLines& operator=(const TraceLines&) = delete;
  ~TraceLines() { static_cast<void>(std::remove(path.c_str())); }

  /// The lines that hold all of `words`.
  [[nodiscard]] std::vector<std::string> with(std::initializer_list<std::string> words) const {
    std::vector<std::string> lines;
    std::ifstream file{path};
    for (std::string line; std::getline(file, line);) {
      const auto is_in_line = [&line](const std::string& word) { return contains(line, word); };
      if (std::all_of(words.begin(), words.end(), is_in_line)) lines.push_back(line);
    }
    return lines;
  }

  [[nodiscard]] std::string only(std::initializer_list<std::string> words) const {
    const std::vector<std::string> lines = with(words);
    INFO("looking for " << *words.begin());
    REQUIRE(lines.size() == 1);
    return lines[0];
  }

  static double number(const std::string& line, const std::string& key) {
    const std::size_t at = line.find('"' + key + "\":");
    REQUIRE(at != std::string::npos);
    return std::stod(line.substr(at + key.size() + 3));
  }

  const std::string path = (std::filesystem::temp_directory_path() /
                            ("culvert-" + std::to_string(std::random_device{}()) + ".json"))
                               .string();
};

}  // namespace testing

#pragma once

#include "support/testing.hpp"

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <string>
#include <vector>

namespace testing {

/// A scratch path for a tracker's CSV, and a reader that fails the test on a broken row.
class TrackingLog {
 public:
  struct Row {
    std::map<std::string, std::uint64_t> numbers;
    std::string range;  ///< Still quoted.
    std::uint64_t operator[](const std::string& column) const { return numbers.at(column); }
  };

  TrackingLog() = default;
  ~TrackingLog() {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }
  TrackingLog(const TrackingLog&) = delete;
  TrackingLog& operator=(const TrackingLog&) = delete;

  [[nodiscard]] std::string text() const {
    std::ostringstream all;
    all << std::ifstream{path, std::ios::binary}.rdbuf();
    return all.str();
  }

  /// Of a file that nobody writes any more.
  [[nodiscard]] std::vector<Row> rows() const {
    const std::string all = text();
    REQUIRE(all.ends_with("\"\n"));
    std::istringstream lines{all};
    std::string header;
    std::getline(lines, header);
    std::vector<Row> read;
    for (std::string line; std::getline(lines, line);) {
      std::istringstream columns{header};
      std::istringstream fields{line};
      Row& row = read.emplace_back();
      for (std::string column, field; std::getline(columns, column, ',') && !columns.eof();) {
        std::getline(fields, field, ',');
        row.numbers[column] = std::stoull(field);
      }
      std::getline(fields, row.range);
      if (!row.range.starts_with('"') || !row.range.ends_with('"')) FAIL("broken row: " << line);
    }
    return read;
  }

  /// Waits until the file holds `part`.
  void await(const std::string& part) const {
    const cu::detail::Deadline deadline{20s};
    while (!contains(text(), part)) {
      if (!deadline.pause()) FAIL("no row with " << part);
    }
  }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() /
      ("culvert_tracking_" + std::to_string(std::random_device{}()) + ".csv");
};

}  // namespace testing

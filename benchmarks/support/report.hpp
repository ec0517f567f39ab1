#pragma once

// A benchmark's command line, and its results as a table and as CSV.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace bench {

/// Stops the benchmark: the time of a wrong result means nothing.
inline void require(bool condition, const std::string& complaint) {
  if (!condition) throw std::runtime_error{complaint};
}

enum class Unit { nanoseconds, bytes, count };

/// With three digits, in a unit that suits the value.
inline std::string format(double value, Unit unit = Unit::count) {
  constexpr const char* times[] = {" ns", " us", " ms", " s"};
  constexpr const char* sizes[] = {" B", " KiB", " MiB", " GiB"};
  const double step = unit == Unit::bytes ? 1024 : 1000;
  int scale = 0;
  for (; unit != Unit::count && scale < 3 && value >= step; ++scale) value /= step;
  char digits[32];
  std::snprintf(digits, sizeof digits, value >= 100 ? "%.0f" : "%.3g", value);
  if (unit == Unit::count) return digits;
  return std::string{digits} + (unit == Unit::bytes ? sizes : times)[scale];
}

/// Met by at most `ratio` times the baseline, or by at most `slack` more than it.
struct Target {
  std::string text{};  ///< Empty for a row that only informs.
  double ratio = 0;
  double slack = 0;
};

inline Target at_most(double ratio) { return {"<= " + format(ratio) + "x", ratio}; }
inline Target faster(double times) { return {format(times) + "x faster", 1 / times}; }
inline Target adds_at_most(double slack, Unit unit = Unit::nanoseconds) {
  return {"<= +" + format(slack, unit), 1, slack};
}
inline Target at_most(double ratio, double or_nanoseconds) {
  return {at_most(ratio).text + " or +" + format(or_nanoseconds, Unit::nanoseconds), ratio,
          or_nanoseconds};
}

struct Row {
  std::string work;
  std::string baseline_name;
  double baseline;
  double culvert;
  Target target{};
  Unit unit = Unit::nanoseconds;
  bool detail = false;  ///< Another row sums it up, so the table shows it only if it missed.

  [[nodiscard]] double ratio() const { return culvert == baseline ? 1 : culvert / baseline; }
  [[nodiscard]] bool missed() const {
    return !target.text.empty() && culvert > baseline * target.ratio &&
           (target.slack == 0 || culvert > baseline + target.slack);
  }
  [[nodiscard]] const char* verdict() const {
    if (target.text.empty()) return "";
    return missed() ? "MISSED" : "met";
  }
};

/// Prints each row as it is added, so that a failure loses none of the earlier ones.
class Report {
 public:
  /// `flags` are those that the program takes besides `--csv` and `--filter`.
  Report(int argc, char** argv, const std::vector<std::string>& flags) {
    std::string usage = std::string{"usage: "} + argv[0] + " [--csv path] [--filter text]";
    for (const std::string& flag : flags) usage += " [" + flag + "]";
    for (int i = 1; i < argc; ++i) {
      const std::string argument = argv[i];
      if (std::find(flags.begin(), flags.end(), argument) != flags.end()) {
        given_.push_back(argument);
        continue;
      }
      require((argument == "--csv" || argument == "--filter") && i + 1 < argc, usage);
      (argument == "--csv" ? csv_path_ : filter_) = argv[++i];
    }
  }

  [[nodiscard]] bool has_flag(std::string_view flag) const {
    return std::find(given_.begin(), given_.end(), flag) != given_.end();
  }

  void begin(std::string machine) {
    machine_ = std::move(machine);
    if (!csv_path_.empty()) {
      csv_.open(csv_path_);
      csv_.precision(9);
      csv_
          << "machine,section,work,baseline_name,baseline,culvert,unit,ratio,target,verdict,detail";
      end_csv_line();
    }
    std::printf("%s\n", machine_.c_str());
    print("work", "baseline", "", "Culvert", "ratio", "target", "");
  }

  /// Runs `body(Report&)` if the filter is part of `name`. If it throws, the others still run.
  template <class Body>
  void section(const std::string& name, Body&& body) {
    sections_ += "\n  " + name;
    if (name.find(filter_) == std::string::npos) return;
    section_ = name;
    std::printf("-- %s\n", name.c_str());
    try {
      body(*this);
    } catch (const std::exception& error) {
      std::printf("FAILED: %s\n", error.what());
      failed_ = true;
    }
  }

  void add(const Row& row) {
    const double ratio = row.ratio();
    char shown[32];
    std::snprintf(shown, sizeof shown, "%.3f", ratio);
    if (!row.detail || row.missed()) {
      print(row.work, row.baseline_name, format(row.baseline, row.unit),
            format(row.culvert, row.unit),
            ratio > 0 && ratio < 0.5 ? "1/" + format(1 / ratio) : shown, row.target.text,
            row.verdict());
    }
    if (!csv_.is_open()) return;
    constexpr const char* units[] = {"ns", "bytes", "count"};
    csv_ << quote(machine_) << ',' << quote(section_) << ',' << quote(row.work) << ','
         << quote(row.baseline_name) << ',' << row.baseline << ',' << row.culvert << ','
         << units[static_cast<int>(row.unit)] << ',' << ratio << ',' << quote(row.target.text)
         << ',' << row.verdict() << ',' << row.detail;
    end_csv_line();
  }

  /// The same code timed twice. A difference between variants that is smaller means nothing.
  void add_noise(const std::string& baseline_name, double first, double second) {
    add({"(noise: the baseline again)", baseline_name, first, second});
  }

  static void note(const std::string& text) { std::printf("   %s\n", text.c_str()); }

  /// The exit status. A missed target is a result, not a failure.
  [[nodiscard]] int finish() const {
    require(!section_.empty(), "no section's name contains \"" + filter_ + "\":" + sections_);
    return failed_ ? EXIT_FAILURE : EXIT_SUCCESS;
  }

 private:
  static void print(const std::string& work, const std::string& name, const std::string& baseline,
                    const std::string& culvert, const std::string& ratio, const std::string& target,
                    const char* verdict) {
    std::printf("%-44s %-19s %9s %9s %7s", work.c_str(), name.c_str(), baseline.c_str(),
                culvert.c_str(), ratio.c_str());
    if (!target.empty()) std::printf("  %-13s %s", target.c_str(), verdict);
    std::printf("\n");
    std::fflush(stdout);
  }

  static std::string quote(const std::string& text) {
    std::string quoted = "\"";
    for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
    return quoted + '"';
  }

  void end_csv_line() {
    csv_ << '\n' << std::flush;
    require(csv_.good(), "cannot write to " + csv_path_);
  }

  std::vector<std::string> given_;
  std::string csv_path_;
  std::string filter_;
  std::string machine_;
  std::string sections_;
  std::string section_;
  std::ofstream csv_;
  bool failed_ = false;
};

/// A benchmark's `main`. `sections(Report&)` begins the report and names the sections.
template <class Sections>
int run(int argc, char** argv, Sections&& sections, const std::vector<std::string>& flags = {}) {
  try {
    Report report{argc, argv, flags};
    sections(report);
    return report.finish();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}

}  // namespace bench

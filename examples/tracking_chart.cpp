// Draws a memory tracker's CSV as an SVG chart. Needs no GPU.
//
//   tracking_chart memory.csv [chart.svg]
//   tracking_chart                           tracks some work of its own, and draws that
//
// It also reads the file as spreadsheets save it: with semicolons or tabs, a byte-order mark, other
// line ends, a title, empty rows, or other columns. Where a number is in doubt it stops and says
// so.

#include <culvert/memory/buffer.hpp>
#include <culvert/memory/memory_tracker.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace cu = culvert;

namespace {

constexpr std::size_t kinds = 6;
std::string kind_name(std::size_t kind) { return to_string(static_cast<cu::TrackedKind>(kind)); }

struct Sample {
  double time_us = 0;
  std::array<double, kinds> current{};
  std::array<double, kinds> peak{};
  std::string scope;
};

// Reading

using Fields = std::vector<std::string>;

std::string trimmed(const std::string& text) {
  const std::size_t first = text.find_first_not_of(" \t");
  if (first == std::string::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

Fields split(const std::string& line, char separator) {
  Fields fields(1);
  bool quoted = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"' && !(quoted && line[i + 1] == '"')) {
      quoted = !quoted;
    } else if (line[i] == separator && !quoted) {
      fields.emplace_back();
    } else {
      fields.back() += line[i];
      if (line[i] == '"') ++i;
    }
  }
  if (quoted) return {};
  std::transform(fields.begin(), fields.end(), fields.begin(), trimmed);
  return fields;
}

Fields read_lines(const std::string& path) {
  std::ostringstream all;
  if (!(all << std::ifstream{path, std::ios::binary}.rdbuf())) {
    throw std::runtime_error{"the file is empty or cannot be read"};
  }
  std::string text = all.str();
  if (text.find('\0') != std::string::npos) {
    throw std::runtime_error{"this is UTF-16 or a workbook: save it as \"CSV UTF-8\""};
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  Fields lines(1);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\n' || (text[i] == '\r' && text[i + 1] != '\n')) {
      lines.emplace_back();
    } else if (text[i] != '\r') {
      lines.back() += text[i];
    }
  }
  return lines;
}

/// The tracker writes plain digits. "1.234" may be 1234 or not, and "1.2E+09" has lost digits.
double whole_number(const std::string& field, const std::string& column) {
  if (field.empty() || field.size() > 20 ||
      field.find_first_not_of("0123456789") != std::string::npos) {
    throw std::runtime_error{column + " is \"" + field +
                             "\", not plain digits: save it as a number with no decimals, "
                             "separators or exponent"};
  }
  return std::stod(field);
}

Sample read_sample(const Fields& header, const Fields& fields) {
  if (fields.empty()) throw std::runtime_error{"a quote is not closed"};
  const auto field = [&](const std::string& name) {
    if (std::count(header.begin(), header.end(), name) != 1) {
      throw std::runtime_error{"the header must have one column named " + name};
    }
    const auto at = std::find(header.begin(), header.end(), name) - header.begin();
    return at < std::ssize(fields) ? fields.begin()[at] : std::string{};
  };
  const auto number = [&](const std::string& name) { return whole_number(field(name), name); };
  for (std::size_t extra = header.size(); extra < fields.size(); ++extra) {
    if (!fields[extra].empty()) throw std::runtime_error{"there are more fields than columns"};
  }
  Sample sample{.time_us = number("timestamp_us"), .scope = field("nvtx_range")};
  if (sample.scope.starts_with('\'')) sample.scope.erase(0, 1);
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    sample.current[kind] = number(kind_name(kind) + "_current");
    sample.peak[kind] = number(kind_name(kind) + "_peak");
  }
  return sample;
}

std::vector<Sample> read_samples(const std::string& path) {
  std::vector<Sample> samples;
  Fields header;
  char separator = ',';
  int number = 0;
  for (const std::string& line : read_lines(path)) {
    ++number;
    if (header.empty()) {
      for (const char candidate : {',', ';', '\t', '|'}) {
        const Fields names = split(line, candidate);
        if (names.size() > 1 && std::count(names.begin(), names.end(), "timestamp_us") != 0) {
          header = names;
          separator = candidate;
        }
      }
    } else if (line.find_first_not_of(",;|\t \"") != std::string::npos) {
      try {
        const Fields fields = split(line, separator);
        if (fields != header) samples.push_back(read_sample(header, fields));
      } catch (const std::runtime_error& error) {
        throw std::runtime_error{"line " + std::to_string(number) + ": " + error.what()};
      }
    }
  }
  if (header.empty()) throw std::runtime_error{"no line has a column named timestamp_us"};
  if (samples.empty()) throw std::runtime_error{"there are no rows below the header"};
  std::stable_sort(samples.begin(), samples.end(),
                   [](const Sample& a, const Sample& b) { return a.time_us < b.time_us; });
  return samples;
}

// Drawing

/// Safe in XML whatever the encoding was: a byte that is not part of UTF-8 is read as Latin-1.
std::string escaped(const std::string& text) {
  std::string safe;
  const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(text[i]); };
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned code = byte(i);
    const std::size_t more = code >= 0xF5 ? 0 : code >= 0xF0 ? 3 : code >= 0xE0 ? 2 : code >= 0xC2;
    std::size_t found = 0;
    while (found < more && (byte(i + found + 1) & 0xC0) == 0x80) ++found;
    if (more != 0 && found == more) {
      for (code &= 0x3FU >> more; found != 0; --found) code = code << 6 | (byte(++i) & 0x3FU);
    }
    safe += "&#" + std::to_string(std::max(code, 0x20U)) + ";";
  }
  return safe;
}

/// A step of 1, 2 or 5 times a power of ten that cuts `extent` into about five.
double tick_step(double extent) {
  const double power = std::pow(10, std::floor(std::log10(extent / 5)));
  return power * (extent / power > 30 ? 10 : extent / power > 14 ? 5 : extent / power > 7 ? 2 : 1);
}

double highest(const std::vector<Sample>& samples, std::size_t kind) {
  double most = 0;
  for (const Sample& sample : samples) most = std::max(most, sample.peak[kind]);
  return most;
}

void draw(const std::vector<Sample>& samples, std::ostream& svg) {
  constexpr double left = 70, right = 770, top = 50, bottom = 400;
  const char* const colours[kinds] = {"#0072b2", "#e69f00", "#cc79a7",
                                      "#009e73", "#d55e00", "#56b4e9"};
  double most = 1;
  for (std::size_t kind = 0; kind < kinds; ++kind) most = std::max(most, highest(samples, kind));
  const int power = std::min(static_cast<int>(std::log2(most) / 10), 3);
  const double unit = std::pow(1024, power);
  const char* const unit_name = std::array{"bytes", "KiB", "MiB", "GiB"}.begin()[power];
  const double end = std::max(samples.back().time_us, 1.0);
  const auto x = [&](double us) { return left + (right - left) * us / end; };
  const auto y = [&](double bytes) { return bottom - (bottom - top - 10) * bytes / most; };
  const auto label = [&](double at_x, double at_y, const char* anchor, const auto&... words) {
    svg << "<text x='" << at_x << "' y='" << at_y << "' text-anchor='" << anchor << "'>";
    (svg << ... << words) << "</text>\n";
  };
  const auto box = [&](double x0, double y0, double width, double height, const char* colour) {
    svg << "<rect x='" << x0 << "' y='" << y0 << "' width='" << width << "' height='" << height
        << "' fill='" << colour << "'/>\n";
  };

  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='1000' height='450' "
         "viewBox='0 0 1000 450' font-family='sans-serif' font-size='13'>\n";
  box(0, 0, 1000, 450, "white");
  // A scope's band runs from its first row to the next scope's.
  double start = samples.front().time_us;
  for (std::size_t i = 0, bands = 0; i < samples.size(); ++i) {
    const Sample& sample = samples[i];
    if (i + 1 < samples.size() && samples[i + 1].scope == sample.scope) continue;
    const double stop = samples[std::min(i + 1, samples.size() - 1)].time_us;
    const double width = x(stop) - x(start);
    if (!sample.scope.empty())
      box(x(start), top, width, bottom - top, ++bands % 2 ? "#f4f4f4" : "#e9e9e9");
    if (width > 7.0 * static_cast<double>(sample.scope.size())) {
      label(x(start) + width / 2, top - 8, "middle", escaped(sample.scope));
    }
    start = stop;
  }
  for (int tick = 0; tick * tick_step(most / unit) <= most / unit; ++tick) {
    const double value = tick * tick_step(most / unit);
    box(left, y(value * unit), right - left, 1, "#cccccc");
    label(left - 8, y(value * unit) + 4, "end", value);
  }
  for (int tick = 0; tick * tick_step(end) <= end; ++tick) {
    box(x(tick * tick_step(end)), bottom, 1, 5, "#888888");
    label(x(tick * tick_step(end)), bottom + 20, "middle", tick * tick_step(end) / 1000);
  }
  label(left, 20, "start", "Memory in use (", unit_name, "), with the peaks between rows");
  label((left + right) / 2, bottom + 42, "middle", "Time (ms)");

  double legend = top + 10;
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    if (highest(samples, kind) == 0) continue;
    svg << "<path fill='none' stroke-width='2' stroke='" << colours[kind] << "' d='M" << left << ' '
        << bottom;
    for (const Sample& sample : samples) {
      svg << " H" << x(sample.time_us) << " V" << y(sample.peak[kind]) << " V"
          << y(sample.current[kind]);
    }
    svg << "'/>\n";
    box(right + 15, legend - 6, 16, 4, colours[kind]);
    label(right + 38, legend, "start", kind_name(kind), ": peak ",
          std::round(highest(samples, kind) / unit * 100) / 100);
    legend += 22;
  }
  svg << "</svg>\n";
}

/// Tracks three phases of work on host memory. Returns the peak that the tracker saw.
double make_csv(const std::string& path) {
  using Bytes = cu::HostBuffer<std::byte>;
  const auto work = [] { std::this_thread::sleep_for(std::chrono::milliseconds{8}); };
  const cu::TrackingOptions options{.interval = std::chrono::milliseconds{1}, .host_only = true};
  const auto tracker = cu::MemoryTracker::start(path, options).value();
  std::vector<Bytes> chunks;
  for (const cu::NamedScope scope{"load"}; chunks.size() < 6; work()) {
    chunks.push_back(Bytes::uninitialized(4 << 20).value());
  }
  {
    const cu::NamedScope scope{"sort & merge"};
    for (int pass = 1; pass <= 4; ++pass) {
      work();
      Bytes::uninitialized(pass * (5 << 20)).value();  // Gone before the next row, yet seen in it.
    }
    work();
  }
  for (const cu::NamedScope scope{"save"}; !chunks.empty(); work()) chunks.pop_back();
  tracker.stop().value();
  return static_cast<double>(tracker.counters(cu::TrackedKind::host).value().peak);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 3 || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << "usage: tracking_chart [memory.csv [chart.svg]]\n";
    return 2;
  }
  const std::string csv = argc > 1 ? argv[1] : "tracking_chart.csv";
  const std::string chart = argc > 2 ? argv[2] : csv + ".svg";
  try {
    if (chart == csv) throw std::runtime_error{"the chart needs a path of its own"};
    const double own_peak = argc > 1 ? 0 : make_csv(csv);
    const std::vector<Sample> samples = read_samples(csv);
    std::ofstream svg{chart};
    draw(samples, svg);
    if (!svg.flush()) throw std::runtime_error{"cannot write " + chart};
    std::cout << "Drew " << samples.size() << " rows in " << chart << '\n';
    return argc > 1 || highest(samples, 0) == own_peak ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << csv << ": " << error.what() << '\n';
    return 1;
  }
}

// What only a whole process shows: the environment, checked indices, and the trace after its end.

#include "diagnostics/checking.hpp"
#include "diagnostics/trace_lines.hpp"

#include <cstdio>
#include <filesystem>

namespace testing {
namespace {

/// All that the program prints. Skips the test if that needs a GPU and has none.
std::string run(const std::string& environment, const std::string& what,
                const std::string& program = WATCHED) {
  const std::string command =
      "CULVERT_CHECK= CULVERT_TRACE= " + environment + " '" + program + "' " + what + " 2>&1";
  std::FILE* const pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  REQUIRE(pipe != nullptr);
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  pclose(pipe);
  if (contains(output, "finding a GPU")) require_gpu();
  return output;
}

TEST_CASE("a value in the environment that cannot be used is reported", "[diagnostics]") {
  CHECK(run("CULVERT_CHECK=all", "nothing").empty());
  check_words(run("CULVERT_CHECK=rases", "nothing"), {"\"rases\"", "faults, races and bounds"});
  check_words(run("CULVERT_TRACE=/no/such/folder/t.json", "nothing"),
              {"CULVERT_TRACE", "/no/such/folder/t.json"});
}

TEST_CASE("a program without the checks says so once, if it is asked for them",
          "[diagnostics][gpu]") {
  require_gpu();
  CHECK(run("", "", BASICS_ONLY).empty());
  CHECK(run("CULVERT_CHECK=off CULVERT_TRACE=0", "", BASICS_ONLY).empty());
  for (const std::string name : {"CULVERT_CHECK", "CULVERT_TRACE"}) {
    const std::string output = run(name + "=all", "", BASICS_ONLY);
    check_words(output, {name, "diagnostics/checks.hpp", "culvert::compiled"});
    CHECK(output.find("built without") == output.rfind("built without"));
  }
  CHECK(run("CULVERT_CHECK=all", "", BASICS_COMPILED).empty());
}

TEST_CASE("a word for on or off is not the name of a trace, or of a check", "[diagnostics]") {
  namespace fs = std::filesystem;
  const TraceLines unique;
  const fs::path folder = unique.path + ".folder";
  fs::create_directory(folder);
  const std::string inside = "env -C '" + folder.string() + "' ";
  for (const std::string off : {"off", "'False '", "0"})
    CHECK(run(inside + "CULVERT_CHECK=" + off + " CULVERT_TRACE=" + off, "nothing").empty());
  CHECK(fs::is_empty(folder));
  CHECK(run(inside + "CULVERT_TRACE=ON", "nothing").empty());
  CHECK(run(inside + "CULVERT_TRACE=' Named.json '", "nothing").empty());
  CHECK(fs::exists(folder / "culvert-trace.json"));
  CHECK(fs::exists(folder / "Named.json"));
  fs::remove_all(folder);
}

TEST_CASE("CULVERT_TRACE gives a whole file, even without a GPU", "[diagnostics]") {
  const TraceLines trace;
  CHECK(run("CULVERT_TRACE=" + trace.path, "nothing").empty());
  CHECK(trace.with({"whole run"}).size() == 2);
  CHECK(trace.with({}).back() == "]");
}

TEST_CASE("a checked index is checked on the host too", "[diagnostics]") {
  check_words(run("", "host-index"), {"index 10 is out of range: the Span's size is 3"});
}

TEST_CASE("the environment turns on a check and a trace, which outlives a kill",
          "[diagnostics][gpu]") {
  const TraceLines trace;
  check_words(run("CULVERT_CHECK=races CULVERT_TRACE=" + trace.path, "kill"),
              {"the race check", "poke(", "poke_rows("});
  CHECK(trace.with({"poke", R"("ph":"X")"}).size() == 2);
  CHECK(trace.with({}).back().ends_with("},"));
}

TEST_CASE("the last line counts the reports, and `fail` makes them the exit status",
          "[diagnostics][gpu]") {
  const std::string status = "; echo status $?";
  check_words(run("CULVERT_CHECK=races", "2>&1" + status),
              {"raw calls was not seen", "deep_checks.hpp",
               "made 1 report; 0% of the 2 memory arguments", "status 0"});
  check_words(run("CULVERT_CHECK=races,fail", "2>&1" + status), {"made 1 report;", "status 1"});
  check_words(run("CULVERT_CHECK=bounds,fail", "2>&1" + status), {"made 0 reports;", "status 0"});
}

TEST_CASE("the checks load their kernels before a stream waits for the host",
          "[diagnostics][gpu][no_memcheck]") {
  check_words(run("CULVERT_CHECK=all timeout 30", "wait"), {"made 0 reports"});
}

TEST_CASE("a program without the deep checks says so if it is asked for NaNs", "[diagnostics]") {
  check_words(run("CULVERT_CHECK=nans,fail", "nothing 2>&1; echo status $?"),
              {"the NaN check", "deep_checks.hpp", "status 1"});
}

TEST_CASE("without CUPTI a report says that raw order was not seen",
          "[diagnostics][gpu][no_memcheck]") {
  require_gpu();
  check_words(run("CULVERT_CHECK=races CULVERT_CUPTI=off", "", PLANTED_RACE),
              {"raw calls was not seen", "CULVERT_CUPTI is off"});
  check_words(run("CULVERT_CHECK=races CULVERT_CUPTI=/no/such.so", "", PLANTED_RACE),
              {"the race check", "neither off nor the path"});
}

TEST_CASE("a checked index prints itself and the size, and the trace outlives the fault",
          "[diagnostics][gpu][fault]") {
  const TraceLines trace;
  check_words(run("CULVERT_CHECK=faults CULVERT_TRACE=" + trace.path, "index"),
              {"index -1 is out of range: the Span's size is 12", "poke(", "[48 bytes]}, -1)"});
  CHECK(trace.with({"poke(", "unfinished"}).size() == 1);
  CHECK(trace.with({}).back() == "]");
}

TEST_CASE("a checked column prints itself and the width", "[diagnostics][gpu][fault]") {
  check_words(run("", "column"), {"column 4 is out of range: the Span2D's width is 4"});
}

}  // namespace
}  // namespace testing

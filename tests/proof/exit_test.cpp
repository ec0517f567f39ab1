#include "support/testing.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <cstdio>

#if !defined(_WIN32)

TEST_CASE("owners that are left to static destruction make no noise",
          "[guarantee4][gpu][fault][.isolated]") {
  testing::require_gpu();
  const std::string state = GENERATE("idle", "busy", "capturing", "faulted", "reset");
  const std::string command = "'" EXIT_PROGRAM "' " + state + " 2>&1";
  FILE* const pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  REQUIRE(pipe != nullptr);
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  CAPTURE(state, output);
  CHECK(pclose(pipe) == 0);
  CHECK(output.empty());
}

#endif

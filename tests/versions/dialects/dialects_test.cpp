// This file is in the default dialect, and runs the compiled bodies in the same program.

#include "dialect.hpp"
#include "support/testing.hpp"

#include <culvert/kernel/module_registry.hpp>

#include <catch2/generators/catch_generators.hpp>

TEST_CASE("a file with debug containers or the old strings works beside the compiled bodies") {
  const Dialect* const dialect = GENERATE(&debug, &old_abi, &debug_old_abi);
  const char* const wrong = dialect->work_on_host();
  if (wrong != nullptr) FAIL(wrong);
  CHECK(cu::ModuleRegistry{}.names().empty());
}

TEST_CASE("a file with debug containers or the old strings uses the GPU", "[gpu]") {
  testing::require_gpu();
  const Dialect* const dialect = GENERATE(&debug, &old_abi, &debug_old_abi);
  CHECK(dialect->work_on_gpu() == 3);
}

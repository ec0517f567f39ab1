#include "support/testing.hpp"

using namespace testing;

TEST_CASE("a timeout of any length keeps its meaning", "[timeout]") {
  CHECK(cu::Timeout{2ms}.length().count() == 2'000'000);
  CHECK(cu::Timeout{0.5s}.length().count() == 500'000'000);
  CHECK(cu::Timeout{-1h}.length().count() == 0);
  CHECK(cu::Timeout{std::chrono::seconds::max()}.length().count() == INT64_MAX);
  CHECK(cu::Timeout{std::chrono::nanoseconds::max()}.length().count() == INT64_MAX);
  CHECK(to_string(cu::Timeout{1500us}) == "1.5 ms");
}

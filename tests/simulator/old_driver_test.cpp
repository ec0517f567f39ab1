#include "simulator/simulator.hpp"
#include "support/testing.hpp"

#include <catch2/generators/catch_generators.hpp>

using namespace testing;

namespace {

/// Makes a process's first call again, on that driver.
cu::Result<int> count_devices_with(unsigned version) {
  require_gpu();
  auto& table = cu::detail::process().driver;
  cu::detail::Driver* const usual = table.exchange(nullptr);
  const auto read_log = cu::detail::process().read_driver_log.exchange(nullptr);
  const unsigned before = simulator::set_driver_version(version);
  cu::Result<int> outcome = cu::Device::count();
  simulator::set_driver_version(before);
  delete table.exchange(usual);
  cu::detail::process().read_driver_log = read_log;
  return outcome;
}

}  // namespace

TEST_CASE("a driver below CUDA 12.4 is refused with the version that is needed", "[simulated]") {
  const auto outcome = count_devices_with(GENERATE(12000U, 12020U, 12030U));
  REQUIRE(!outcome);
  CHECK(outcome.error() == cudaErrorInsufficientDriver);
  CHECK(contains(outcome.error().cause(), "CUDA 12.4 or later"));
}

TEST_CASE("a driver of CUDA 12.4 or later loads", "[simulated]") {
  CHECK(count_devices_with(GENERATE(12040U, 12060U, 13020U)) == 1);
}

// What lets the suite run under compute-sanitizer and LeakSanitizer.

#include "support/tools.hpp"

#include "support/gate.hpp"

#include <culvert/core/collect.hpp>

#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>

#include <chrono>
#include <cstdlib>

/// The driver loses 200 bytes now and then when it launches a graph.
extern "C" const char* __lsan_default_suppressions() {  // NOLINT: LeakSanitizer's name
  return "leak:cuGraphLaunch\n";
}

namespace testing {
namespace {

using culvert::detail::driver;

decltype(culvert::detail::Driver::GraphLaunch) real_launch = nullptr;

/// compute-sanitizer does not see that the branches and bodies of a graph run in the order of the
/// stream that it is launched on. Synchronizing that stream tells it, and orders nothing else.
CUresult CUDAAPI launch_in_plain_sight(CUgraphExec exec, CUstream stream) {
  const culvert::detail::RelaxedScope relaxed;
  driver().StreamSynchronize(stream);
  const CUresult status = real_launch(exec, stream);
  driver().StreamSynchronize(stream);
  return status;
}

/// A leak check counts what is still parked or cached at exit.
class FinalCollection final : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  void testRunEnded(const Catch::TestRunStats& /*stats*/) override {
    if (real_launch != nullptr && culvert::collect(std::chrono::seconds{5}) && culvert::collect()) {
      Gate::free_all();
    }
  }
};

CATCH_REGISTER_LISTENER(FinalCollection)

}  // namespace

void prepare_for_tools() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (real_launch != nullptr || std::getenv("CULVERT_COMPUTE_SANITIZER") == nullptr) return;
  real_launch = std::exchange(driver().GraphLaunch, launch_in_plain_sight);
}

}  // namespace testing

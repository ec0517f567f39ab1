// Looks for leaks at the end of each case.

#include "simulator/simulator.hpp"
#include "support/driver_probe.hpp"
#include "support/gate.hpp"
#include "support/lifetimes.hpp"

#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>

namespace testing {
namespace {

/// Such a case is about the first calls of a process.
bool is_cold(const Catch::TestCaseInfo& info) { return contains(info.tagsAsString(), "[cold]"); }

class LeakCheck final : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  void testCaseStarting(const Catch::TestCaseInfo& info) override {
    if (is_cold(info)) return;
    // What Culvert keeps as long as the process: the built-in pools and the private streams.
    for (int device = 0; device < cu::Device::count().value(); ++device) {
      const auto stream = cu::Stream::create({.device = cu::Device{device}}).value();
      static_cast<void>(Ints::uninitialized(stream, 1).value());
      static_cast<void>(cu::PinnedBuffer<int>::uninitialized(stream, 1).value());
    }
    cu::collect().value();
    simulator::forgive_leaks();
  }

  /// After a crash Catch2 calls this from its signal handler, where the driver may be locked.
  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    if (!stats.totals.assertions.allOk() || is_cold(*stats.testInfo)) return;
    if (cu::Device{0}.synchronize() && cu::collect(10s) && cu::collect()) Gate::free_all();
    destroy_spare_pools();
    simulator::check_leaks();
  }
};

CATCH_REGISTER_LISTENER(LeakCheck)

}  // namespace
}  // namespace testing

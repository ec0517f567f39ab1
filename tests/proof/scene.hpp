#pragma once

#include "support/driver_probe.hpp"
#include "support/gate.hpp"
#include "support/lifetimes.hpp"

#include <culvert/graph/conditional.hpp>
#include <culvert/stream/enqueue.hpp>
#include <culvert/stream/launch_host.hpp>

#include <catch2/generators/catch_generators.hpp>

namespace testing {

/// Two idle streams, a resource that counts and poisons, and a buffer for results.
/// Nothing may reach the error handler.
struct Stage {
  Stage() { must(stream.synchronize()); }
  ~Stage() {
    for (const std::string& message : HandlerLog::messages()) FAIL_CHECK(message);
  }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  /// A watched buffer of `value`s, made on `stream` and ready.
  Ints filled(int value) {
    auto buffer = must(Ints::from(stream, all(value), memory));
    must(stream.synchronize());
    return buffer;
  }

  /// `out`, once the work on `after` is done.
  std::vector<int> result(const cu::StreamRef& after) const {
    return must(cu::to_vector(after, out));
  }

  /// The buffers of `memory` that remain when all that can be released has been.
  int held() const {
    try_to_release();
    return memory->live;
  }

  /// Runs the test once for each kind of second stream.
  cu::StreamRef each_other_stream() const {
    switch (GENERATE(0, 1, 2, 3)) {
      case 0: return other;
      case 1: return raw.get();
      case 2: return cu::StreamRef::per_thread();
      default: return cu::StreamRef::legacy();
    }
  }

  /// Runs the test once with `stream` as it is, and once with only its handle.
  cu::StreamRef owned_then_borrowed() const {
    return GENERATE(true, false) ? cu::StreamRef{stream} : cu::StreamRef{stream.native()};
  }

  HandlerLog log;
  cu::Stream stream = (require_gpu(), must(cu::Stream::create()));
  cu::Stream other = must(cu::Stream::create());
  RawStream raw;
  std::shared_ptr<CountingResource> memory = watched();
  Ints out = must(Ints::zeros(stream, length));
};

/// Makes the blocking releases too, unless some release is stuck.
inline bool collect_all() { return cu::collect(1s) && cu::collect(); }

/// Ends the test unless every handle made under `probe` is soon gone.
inline void require_no_leak(const DriverProbe& probe) {
  const bool clean = eventually([&] {
    if (!collect_all()) return false;
    destroy_spare_pools();
    return probe.live_handles() == 0;
  });
  INFO("live: " << probe.describe_live() << "; pending: " << cu::pending_releases());
  REQUIRE(clean);
}

}  // namespace testing

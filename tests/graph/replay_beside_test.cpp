// Other threads' calls beside the captures that a Replay makes.

#include "support/lifetimes.hpp"
#include "support/replay.hpp"

#include <culvert/graph/replay.hpp>

#include <future>

using namespace testing;

TEST_CASE("Device::synchronize waits for a Replay's own capture, but not for the user's",
          "[replay][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto x = must(Ints::from(stream, all(7)));
  const auto synchronize = [] {
    return std::async(std::launch::async, [] { return cu::Device{0}.synchronize(); });
  };
  std::future<cu::Result<void>> waited;
  cu::Replay replay{stream, trusting};
  must(replay.run([&](cu::Recorder& r) {
    return r.section([&](cudaStream_t raw) {
      waited = synchronize();
      CHECK(waited.wait_for(100ms) == std::future_status::timeout);
      return cu::check(cudaMemsetAsync(x.data(), 0, x.size_bytes(), raw));
    });
  }));
  must(waited.get());
  CHECK(replay.counters().captures == 1);
  CHECK(must(cu::to_vector(stream, x)) == all(0));

  must(cu::capture(stream,
                   [&] { must_fail(synchronize().get(), cudaErrorStreamCaptureUnsupported); }));
}

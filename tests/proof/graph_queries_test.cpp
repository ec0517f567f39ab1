// The driver crashes if a stream is queried while another thread launches a graph on it.

#include "proof/scene.hpp"

#include <atomic>
#include <future>
#include <thread>

using namespace testing;

namespace {

/// Makes each launch of a graph slow, and counts the queries of its stream meanwhile.
struct SlowLaunches {
  SlowLaunches() {
    cu::detail::Driver& table = cu::detail::driver();
    real = table;
    launches = overlaps = 0;
    table.GraphLaunch = [](CUgraphExec graph, CUstream on) noexcept {
      ++launches;
      launching = on;
      std::this_thread::sleep_for(2ms);
      const CUresult status = real.GraphLaunch(graph, on);
      launching = nullptr;
      return status;
    };
    table.StreamQuery = [](CUstream on) noexcept {
      if (on != launching) return real.StreamQuery(on);
      ++overlaps;
      return CUDA_ERROR_NOT_READY;
    };
  }
  ~SlowLaunches() { cu::detail::driver() = real; }
  SlowLaunches(const SlowLaunches&) = delete;
  SlowLaunches& operator=(const SlowLaunches&) = delete;

  static inline cu::detail::Driver real;
  static inline std::atomic<CUstream> launching;
  static inline std::atomic<int> launches;
  static inline std::atomic<int> overlaps;
};

}  // namespace

TEST_CASE_METHOD(Stage, "no call queries a stream while another thread launches a graph on it",
                 "[graph][gpu][threads]") {
  const cu::StreamRef on = GENERATE(false, true) ? cu::StreamRef{raw.get()} : cu::StreamRef{stream};
  const auto exec = executable(on, [&] { return add(on, 1, out); });
  const auto pool = must(cu::builtin_pool());
  constexpr int count = 10;
  const SlowLaunches slow;
  auto launched = std::async(std::launch::async, [&]() -> cu::Result<void> {
    for (int i = 0; i < count; ++i) CULVERT_TRY(exec.launch(on));
    return {};
  });
  while (launched.wait_for(100us) == std::future_status::timeout) {
    pool->trim();
    must(on.is_complete());
    if (const auto waited = on.synchronize(100us); !waited) must_fail(waited, cudaErrorTimeout);
  }
  must(launched.get());
  CHECK(SlowLaunches::launches == count);
  CHECK(SlowLaunches::overlaps == 0);
  CHECK(result(on) == all(count));
}

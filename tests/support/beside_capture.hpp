#pragma once

#include "support/lifetimes.hpp"

#include <future>

namespace testing {

/// Runs `body` while another thread holds a raw capture in global mode open, and ends the test
/// unless that capture is still whole afterwards.
template <class Body>
void beside_a_capture(Body body) {
  const RawStream captured;
  std::promise<void> begun;
  std::promise<void> done;
  auto ended = std::async(std::launch::async, [&] {
    const cudaError_t status = cudaStreamBeginCapture(captured.get(), cudaStreamCaptureModeGlobal);
    begun.set_value();
    done.get_future().wait_for(50s);
    cudaGraph_t graph = nullptr;
    const cudaError_t end = cudaStreamEndCapture(captured.get(), &graph);
    if (graph != nullptr) cudaGraphDestroy(graph);
    return status != cudaSuccess ? status : end;
  });
  begun.get_future().wait();
  {
    const cu::detail::ScopeExit finish{[&] { done.set_value(); }};
    body();
  }
  REQUIRE(ended.get() == cudaSuccess);
}

}  // namespace testing

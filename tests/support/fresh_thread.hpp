#pragma once

#include "support/testing.hpp"

#include <thread>

namespace testing {

/// The calling thread's context, which may be null. Needs `require_gpu`.
inline CUcontext current_context() {
  CUcontext context = nullptr;
  cu::detail::driver().CtxGetCurrent(&context);
  return context;
}

/// Runs `body`, which gives a `Result<void>`, on a thread that has never called CUDA. Ends the test
/// unless it succeeds and leaves that thread without a context.
template <class Body>
void on_fresh_thread(Body body, cu::Location where = cu::Location::current()) {
  cu::Result<void> outcome;
  CUcontext left = nullptr;
  std::thread{[&] {
    outcome = body();
    left = current_context();
  }}.join();
  must(outcome, where);
  if (left != nullptr) fail_test("the thread was left with a current context", where);
}

}  // namespace testing

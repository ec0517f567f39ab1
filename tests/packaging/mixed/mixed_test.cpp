// This file is C++20 with exceptions and the legacy default stream. The ones it calls are not.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <stdexcept>

#include "support/kernels.hpp"
#include "support/testing.hpp"
#include "units.hpp"

using testing::must;

namespace {

cu::Error some_error() { return {cudaErrorInvalidValue, "parsing", "there is no number"}; }

void do_nothing() {}
void throw_something() { throw std::runtime_error{"thrown in a callback"}; }

}  // namespace

TEST_CASE("a Result crosses between C++20 and C++23") {
  CHECK(must(cxx23::increment(41)) == 42);
  testing::must_fail(cxx23::increment(some_error()), cudaErrorInvalidValue, {"there is no number"});
}

TEST_CASE("value() throws here, though another file has no exceptions") {
  CHECK(no_exceptions::value_of(7) == 7);
  const cu::Result<int> failed = some_error();
  CHECK_THROWS_AS(failed.value(), cu::BadResultAccess<>);
}

TEST_CASE("value() aborts in a file without exceptions, though this one has them") {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    static_cast<void>(std::signal(SIGABRT, SIG_DFL));
    try {
      std::_Exit(no_exceptions::value_of(some_error()));
    } catch (...) {
      std::_Exit(1);
    }
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(WIFSIGNALED(status));
  CHECK(WTERMSIG(status) == SIGABRT);
}

TEST_CASE("an error code is the same with and without RTTI") {
  const std::error_code here = some_error();
  CHECK(no_exceptions::code_of(some_error()) == here);
  CHECK(here == std::errc::invalid_argument);
}

TEST_CASE("the null stream means what it means in the calling file") {
  CHECK(per_thread::null_as_reference() == cudaStreamPerThread);
  CHECK(cu::StreamRef{cudaStream_t{}}.native() == cudaStreamLegacy);
  CHECK(testing::contains(per_thread::null_as_target(), "per-thread"));
  CHECK(testing::contains(cu::to_string(cu::Target{cudaStream_t{}}), "legacy"));
}

TEST_CASE("a buffer made in another dialect is used and released here", "[gpu]") {
  testing::require_gpu();
  const auto stream = must(cu::Stream::create());
  for (const auto upload : {cxx23::upload, no_exceptions::upload}) {
    auto values = must(upload(stream, {1, 2, 3}));
    must(cu::launch(stream, cu::LaunchConfig{1, 3}, testing::add_to, 3, 10, values));
    CHECK(must(cu::to_vector(stream, values)) == std::vector{11, 12, 13});
  }
}

TEST_CASE("a callback's exception is caught, though another file has no exceptions", "[gpu]") {
  testing::require_gpu();
  const testing::HandlerLog log;
  const auto stream = must(cu::Stream::create());
  must(no_exceptions::launch_host(stream, do_nothing));
  must(cu::launch_host(stream, throw_something));
  must(stream.synchronize());
  const auto messages = testing::HandlerLog::messages();
  REQUIRE(messages.size() == 1);
  CHECK(testing::contains(messages[0], "thrown in a callback"));
}

TEST_CASE("one buffer is used on the legacy and the per-thread null stream", "[gpu]") {
  testing::require_gpu();
  cudaStream_t null{};
  auto values = must(cu::Buffer<int>::from(null, {1, 2, 3}));
  must(per_thread::increment(values));
  must(cu::launch(null, cu::LaunchConfig{1, 3}, testing::add_to, 3, 10, values));
  CHECK(must(cu::to_vector(null, values)) == std::vector{12, 13, 14});

  // Only work that really goes to the per-thread stream lands in a capture of it.
  const auto stream = cu::StreamRef::per_thread();
  const auto graph = must(cu::capture(stream, [&] { return per_thread::increment(values); }));
  CHECK(must(graph.nodes()).size() == 1);
  must(must(graph.instantiate()).launch(stream));
  CHECK(must(cu::to_vector(stream, values)) == std::vector{13, 14, 15});
}

TEST_CASE("a separably compiled kernel takes a span", "[gpu]") {
  testing::require_gpu();
  const auto stream = must(cu::Stream::create());
  auto values = must(cu::Buffer<int>::from(stream, {2, 3, 4}));
  must(separable::square(stream, values));
  CHECK(must(cu::to_vector(stream, values)) == std::vector{4, 9, 16});
}

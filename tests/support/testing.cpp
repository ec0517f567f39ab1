#include "support/testing.hpp"

#include "support/kernels.hpp"
#include "support/tools.hpp"

#include <cstdlib>
#include <mutex>

namespace testing {

void require_gpu() {
  const auto devices = cu::Device::count();
  if (devices) {
    prepare_for_tools();
    return load_kernels();
  }
  const char* const required = std::getenv("CULVERT_REQUIRE_GPU");  // NOLINT(concurrency-mt-unsafe)
  if (required != nullptr && std::string_view{required} == "1") FAIL(devices.error().message());
  SKIP(devices.error().cause());
}

void fail_test(const std::string& message, cu::Location where) {
  FAIL(where << ": " << message);
  std::abort();
}

void count_check() { SUCCEED(); }

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

void check_error(const cu::Error& error, cudaError_t code,
                 std::initializer_list<std::string_view> words, cu::Location where) {
  const std::string message = error.message();
  INFO(where << ": " << message);
  REQUIRE(std::string{cudaGetErrorName(error.code())} == cudaGetErrorName(code));
  for (const std::string_view word : words) {
    CAPTURE(std::string{word});
    REQUIRE(contains(message, word));
  }
}

namespace {

struct Log {
  std::mutex mutex;
  std::vector<std::string> messages;
};

Log& log() {
  static Log all;
  return all;
}

void note(const cu::Error& error) {
  const std::scoped_lock lock{log().mutex};
  log().messages.push_back(error.message());
}

}  // namespace

HandlerLog::HandlerLog() : previous_(cu::set_error_handler(note)) {
  const std::scoped_lock lock{log().mutex};
  log().messages.clear();
}

HandlerLog::~HandlerLog() { cu::set_error_handler(previous_); }

std::vector<std::string> HandlerLog::messages() {
  const std::scoped_lock lock{log().mutex};
  return log().messages;
}

}  // namespace testing

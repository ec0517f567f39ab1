// A tracked process that ends in the way its first argument names. The second is the CSV's path.

#include <culvert/memory/buffer.hpp>
#include <culvert/memory/memory_tracker.hpp>

#include <sys/resource.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace cu = culvert;

namespace {

cu::MemoryTracker tracker;
std::atomic<int> reports{0};

void allocate(std::size_t bytes) { cu::HostBuffer<char>::uninitialized(bytes).value(); }

template <class Condition>
void allocate_until(Condition&& done) {
  const cu::detail::Deadline deadline{std::chrono::seconds{20}};
  while (!done()) {
    if (!deadline.pause()) std::_Exit(2);
    allocate(16);
  }
}

void limit_file_size(rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = bytes;
  setrlimit(RLIMIT_FSIZE, &limit);
}

/// Leaves room for a row and a half, and makes more only after a spike, if at all.
int fill_disk(const char* path, bool recovers) {
  cu::set_error_handler([](const cu::Error&) { ++reports; });
  limit_file_size(std::filesystem::file_size(path) + 100);
  allocate_until([] { return reports != 0; });
  allocate(1'000'000);
  const auto later = std::chrono::steady_clock::now() + std::chrono::milliseconds{20};
  allocate_until([&] { return std::chrono::steady_clock::now() > later; });
  if (recovers) limit_file_size(1 << 24);
  const cu::Result<void> stopped = tracker.stop();
  const bool named = !stopped && stopped.error().cause().find(path) != std::string::npos;
  return named && reports == 1 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string ending = argv[1];
  const char* const path = argv[2];
  const std::chrono::microseconds interval{ending == "exit" ? 1'000'000'000 : 50};
  tracker = cu::MemoryTracker::start(path, {.interval = interval, .host_only = true}).value();

  if (ending == "exit") {
    // Once the driver is loaded, Culvert stops releasing at exit. That must not stop the tracker.
    static_cast<void>(cu::Device::count());
    allocate(42);
    return 0;
  }
  if (ending == "kill") {
    allocate_until([&] { return std::filesystem::file_size(path) > 10'000; });
    return std::raise(SIGKILL);
  }
  if (ending == "handler") {
    cu::set_error_handler([](const cu::Error&) { reports += tracker.stop() ? 0 : 1; });
    limit_file_size(std::filesystem::file_size(path));
    allocate_until([] { return reports != 0; });
    return 0;
  }
  return fill_disk(path, ending == "recover");
}

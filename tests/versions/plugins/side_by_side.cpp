// Loads the plugins of two releases, and has each work beside the other.
//
//   side_by_side host|gpu local|global <first plugin> <second plugin>

#include "host.hpp"

#include <chrono>
#include <thread>

namespace {

void work_on_host(const Library& one, const Library& other) {
  expect_apart(one, other);
  expect(contains(one.overrun_span(), "5 elements at offset 0 do not fit in 3"),
         "a refusal names its cause");
}

/// `waiter` synchronizes the device while a kernel of `holder`'s runs.
void wait_for_kernel(const Library& holder, const Library& waiter) {
  holder.collect();
  int released = 0;
  holder.hold_gpu(released);
  expect(released == 0 && holder.pending_releases() != 0, "a running kernel defers a release");
  expect(!holder.has_finished(), "the kernel is held up");

  const std::jthread opener{[&holder] {
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
    holder.let_go();
  }};
  waiter.synchronize();
  expect(holder.has_finished(), "Device::synchronize waits for the kernel");
  if (&waiter != &holder) {
    expect(released == 0, "it leaves another release's buffer alone");
    holder.collect();
  }
  expect(released == 1, "the buffer is released once");
}

void work_on_gpu(const Library& one, const Library& other) {
  static std::vector<std::string> errors;
  one.log_errors(errors);
  other.log_errors(errors);
  expect(one.multiply_thrice({1, 2, 3}, 2) == std::vector{8, 16, 24}, "kernels and graphs run");
  expect(contains(one.launch_oversized(), "4096"), "a refused launch names its cause");
  expect(other.multiply_thrice({1, 2}, 3) == std::vector{27, 54}, "the other's run after that");
  wait_for_kernel(one, one);
  wait_for_kernel(one, other);
  expect(errors.empty(), errors.empty() ? "no error is reported" : errors[0]);
}

}  // namespace

int main(int argc, char** argv) {
  expect(argc == 5, "there are four arguments");
  const bool on_gpu = std::string_view{argv[1]} == "gpu";
  const Library& first = load(argv[3], argv[2]);
  const std::string missing = first.missing_gpu();  // It is at work before the second arrives.
  const Library& second = load(argv[4], argv[2]);
  expect(first.version != second.version, "the plugins are of two releases");
  expect(second.missing_gpu().empty() == missing.empty(), "they agree on whether there is a GPU");
  if (on_gpu && !missing.empty()) {
    std::printf("This test needs a GPU: %s\n", missing.c_str());
    return 77;
  }

  const auto work = on_gpu ? work_on_gpu : work_on_host;
  work(first, second);
  work(second, first);
}

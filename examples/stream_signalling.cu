// The host, a stream and a kernel signal each other through flags. All rounds are enqueued ahead;
// the host then feeds them one by one, with no CUDA call in the loop.

#include <culvert/culvert.hpp>

#include <chrono>
#include <cstdint>
#include <cstdio>

namespace cu = culvert;
using namespace std::chrono_literals;

constexpr std::uint32_t rounds = 16;

__global__ void square(int* mailbox, cu::FlagView answered, std::uint32_t round) {
  *mailbox *= *mailbox;
  answered.store(round);  // Whoever sees this also sees the mailbox.
}

cu::Result<int> sum_of_squares(const cu::Flag& asked) {
  CULVERT_ASSIGN(const auto stream, cu::Stream::create());
  CULVERT_ASSIGN(auto mailbox, cu::PinnedBuffer<int>::zeros(1));
  CULVERT_ASSIGN(const auto answered, cu::Flag::create());
  CULVERT_ASSIGN(const auto finished, cu::Flag::create());

  // Loading the kernel at its first launch would wait for the stream, which waits for this thread.
  CULVERT_TRY(cu::preload(square));
  for (std::uint32_t round = 1; round <= rounds; ++round) {
    CULVERT_TRY(cu::wait_value(stream, asked, round));
    CULVERT_TRY(cu::launch(stream, {1, 1}, square, mailbox, answered, round));
  }
  CULVERT_TRY(cu::write_value(stream, finished, 1));

  int sum = 0;
  for (std::uint32_t round = 1; round <= rounds; ++round) {
    mailbox[0] = static_cast<int>(round);
    CULVERT_TRY(asked.store(round));
    CULVERT_TRY(answered.wait(round, 10s));
    sum += mailbox[0];
  }
  CULVERT_TRY(finished.wait(1, 10s));
  return sum;
}

cu::Result<int> run() {
  CULVERT_ASSIGN(const auto asked, cu::Flag::create());
  const cu::Result<int> sum = sum_of_squares(asked);
  CULVERT_TRY(asked.store(rounds));  // After an error, let the rest of the queue drain.
  return sum;
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }
  const auto sum = run();
  if (!sum) {
    std::printf("%s\n", sum.error().message().c_str());
    return 1;
  }
  const bool right = *sum == static_cast<int>(rounds * (rounds + 1) * (2 * rounds + 1) / 6);
  std::printf("The first %u squares add up to %d: %s\n", rounds, *sum, right ? "right" : "WRONG");
  return right ? 0 : 1;
}

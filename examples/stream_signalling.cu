// The host, two streams and a kernel signal each other through flags. All rounds are enqueued
// ahead; the host then feeds them one by one, with no CUDA call in the loop.

#include <culvert/culvert.hpp>

#include <chrono>
#include <cstdint>
#include <cstdio>

namespace cu = culvert;
using namespace std::chrono_literals;

constexpr std::uint32_t rounds = 16;

__global__ void square(int* mailbox) { *mailbox *= *mailbox; }

__global__ void add_up(const int* mailbox, int* sum, cu::FlagView answered, std::uint32_t round) {
  *sum += *mailbox;
  answered.store(round);  // Whoever sees this also sees the sum.
}

cu::Result<int> sum_of_squares(const cu::Flag& asked) {
  CULVERT_ASSIGN(const auto producer, cu::Stream::create());
  CULVERT_ASSIGN(const auto consumer, cu::Stream::create());
  CULVERT_ASSIGN(auto mailbox, cu::PinnedBuffer<int>::zeros(1));
  CULVERT_ASSIGN(auto sum, cu::PinnedBuffer<int>::zeros(1));
  CULVERT_ASSIGN(const auto squared, cu::Flag::create());
  CULVERT_ASSIGN(const auto answered, cu::Flag::create());

  // Loading a kernel at its first launch would wait for the streams, which wait for this thread.
  CULVERT_TRY(cu::preload(square));
  CULVERT_TRY(cu::preload(add_up));
  // Each write is enqueued before the wait for it, in case the streams share a hardware queue.
  for (std::uint32_t round = 1; round <= rounds; ++round) {
    CULVERT_TRY(cu::wait_value(producer, asked, round));
    CULVERT_TRY(cu::launch(producer, {1, 1}, square, mailbox));
    CULVERT_TRY(cu::write_value(producer, squared, round));

    CULVERT_TRY(cu::wait_value(consumer, squared, round));
    CULVERT_TRY(cu::launch(consumer, {1, 1}, add_up, mailbox, sum, answered, round));
  }

  for (std::uint32_t round = 1; round <= rounds; ++round) {
    mailbox[0] = static_cast<int>(round);
    CULVERT_TRY(asked.store(round));
    CULVERT_TRY(answered.wait(round, 10s));
  }
  return sum[0];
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

// Counts how often each byte occurs in a text.

#include <culvert/culvert.hpp>

#include <cstdio>
#include <string>
#include <vector>

namespace cu = culvert;

constexpr int byte_values = 256;

__global__ void count_bytes(cu::Span<const char> text, cu::Span<unsigned> counts) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < text.size()) atomicAdd(&counts[static_cast<unsigned char>(text[i])], 1u);
}

cu::Result<std::vector<unsigned>> histogram(const std::string& text) {
  CULVERT_ASSIGN(auto stream, cu::Stream::create());
  CULVERT_ASSIGN(auto bytes, cu::Buffer<char>::from(stream, text));
  CULVERT_ASSIGN(auto counts, cu::Buffer<unsigned>::zeros(stream, byte_values));

  const auto config = cu::LaunchConfig::for_elements(bytes.size());
  CULVERT_TRY(cu::launch(stream, config, count_bytes, bytes, counts));
  return cu::to_vector(stream, counts);
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }

  std::string text;
  while (text.size() < 1'000'000) text += "the quick brown fox jumps over the lazy dog. ";

  const auto counts = histogram(text);
  if (!counts) {
    std::printf("%s\n", counts.error().message().c_str());
    return 1;
  }

  std::vector<unsigned> expected(byte_values);
  for (const char byte : text) ++expected[static_cast<unsigned char>(byte)];
  const bool right = *counts == expected;
  std::printf("'o' occurs %u times: %s\n", (*counts)['o'], right ? "right" : "WRONG");
  return right ? 0 : 1;
}

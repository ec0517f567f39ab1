// Generates tokens with a small transformer, once with plain launches and once with Replay. The
// same code enqueues both: 49 cuBLAS products and 51 kernels a token, at a position that changes.

// links: cublas

#include "decoder/decoder.cuh"

#include <chrono>
#include <cstdio>
#include <set>

namespace cu = culvert;

constexpr int length = 200;

/// `enqueue(token, position)` enqueues one prediction.
template <class Enqueue>
cu::Result<std::vector<int>> generate(const char* way, const cu::Resources& resources,
                                      decoder::Model& model, Enqueue enqueue) {
  CULVERT_TRY(model.cache.resize(resources, 0));
  const auto start = std::chrono::steady_clock::now();
  std::vector<int> tokens{0};
  for (int position = 0; position < length; ++position) {
    CULVERT_TRY(model.make_room(resources, position));
    CULVERT_TRY(enqueue(tokens.back(), position));
    CULVERT_TRY(resources.sync_stream());
    tokens.push_back(model.next[0]);
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  std::printf("%s: %.0f us a token, with the first calls\n", way, time.count() / length);
  return tokens;
}

cu::Result<bool> run() {
  CULVERT_ASSIGN(const auto resources, cu::Resources::create());
  CULVERT_ASSIGN(auto model, decoder::Model::create(resources));

  const auto plainly = [&](int token, int position) {
    return model.predict(resources, token, position);
  };
  // The model makes its cuBLAS calls through `enqueue` alone. Saying so allows graphs.
  cu::Replay replay{resources, {.raw_calls = cu::RawCalls::enqueued}};
  const auto replayed = [&](int token, int position) {
    return replay.run([&](cu::Recorder& r) { return model.predict(r, token, position); });
  };
  CULVERT_ASSIGN(const auto expected, generate("plain", resources, model, plainly));
  CULVERT_ASSIGN(const auto tokens, generate("Replay", resources, model, replayed));

  const std::size_t distinct = std::set<int>(tokens.begin(), tokens.end()).size();
  std::printf("%zu distinct tokens; %s; %zu captures\n", distinct,
              cu::to_string(replay.counters()).c_str(), replay.counters().captures);
  return tokens == expected && distinct > 1;
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }
  const cu::Result<bool> right = run();
  std::printf("%s\n", !right ? right.error().message().c_str() : *right ? "right" : "WRONG");
  return right.value_or(false) ? 0 : 1;
}

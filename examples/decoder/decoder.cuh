#pragma once

// A small transformer with random weights, which predicts one token at a time. Its matrix-vector
// products are cuBLAS calls, and all else is functors whose parameters are plain structs.

#include <culvert/culvert.hpp>
#include <culvert/interop/cublas.hpp>
#include <culvert/memory/growable_buffer.hpp>

#include <cmath>
#include <random>
#include <vector>

namespace decoder {

namespace cu = culvert;

constexpr int layers = 12;
constexpr int width = 256;
constexpr int heads = 4;
constexpr int head_width = width / heads;
constexpr int hidden = 4 * width;
constexpr int vocabulary = 1024;
constexpr int longest = 1024;
constexpr int cached_per_token = layers * 2 * width;  // A key and a value in each layer.

// A token and its position are numbers, or else pointers to numbers on the device.
__device__ inline int value_of(int number) { return number; }
__device__ inline int value_of(const int* number) { return *number; }

/// Gives each thread of a block of `Threads` the values of all, combined.
template <int Threads, class T, class Combine>
__device__ T reduce(T value, Combine combine) {
  __shared__ T values[Threads];
  values[threadIdx.x] = value;
  for (unsigned half = Threads / 2; half != 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half)
      values[threadIdx.x] = combine(values[threadIdx.x], values[threadIdx.x + half]);
  }
  __syncthreads();
  const T all = values[0];
  __syncthreads();
  return all;
}

template <class Number>
struct Embed {
  const float* table;
  Number token;
  Number position;
  float* state;

  __device__ void operator()() const {
    const int i = static_cast<int>(threadIdx.x);
    const float phase = static_cast<float>(value_of(position) * (i + 1));
    state[i] = 16 * table[value_of(token) * width + i] + sinf(phase);
  }
};

struct Normalize {
  const float* in;
  float* out;

  __device__ void operator()() const {
    const float value = in[threadIdx.x];
    const float squares = reduce<width>(value * value, [](float a, float b) { return a + b; });
    out[threadIdx.x] = value * rsqrtf(squares / width + 1e-6f);
  }
};

/// Adds this token's key and value to the cache, and attends to all so far. A block for each head.
template <class Number>
struct Attend {
  const float* projected;  // The query, the key and the value.
  float* cache;            // This layer's part for the first token.
  Number position;
  float* out;

  __device__ void operator()() const {
    __shared__ float weights[longest];
    const int lane = static_cast<int>(threadIdx.x);
    const int head = static_cast<int>(blockIdx.x) * head_width;
    const int last = value_of(position);
    cache[last * cached_per_token + head + lane] = projected[width + head + lane];
    cache[last * cached_per_token + width + head + lane] = projected[2 * width + head + lane];
    __syncthreads();
    for (int token = lane; token <= last; token += head_width) {
      float score = 0;
      for (int i = 0; i < head_width; ++i)
        score += projected[head + i] * cache[token * cached_per_token + head + i];
      weights[token] = expf(score / 8);
    }
    __syncthreads();
    float sum = 0;
    float total = 0;
    for (int token = 0; token <= last; ++token) {
      sum += weights[token] * cache[token * cached_per_token + width + head + lane];
      total += weights[token];
    }
    out[head + lane] = sum / total;
  }
};

struct Rectify {
  float* values;

  __device__ void operator()() const { values[threadIdx.x] = fmaxf(values[threadIdx.x], 0); }
};

/// Picks the likeliest token.
struct Choose {
  const float* scores;
  int* token;

  __device__ void operator()() const {
    const auto better = [this](int a, int b) { return scores[b] > scores[a] ? b : a; };
    const int best = reduce<vocabulary>(static_cast<int>(threadIdx.x), better);
    if (threadIdx.x == 0) *token = best;
  }
};

/// out = matrix * in + keep * out
inline cu::Result<void> multiply(cudaStream_t /*stream*/, cublasHandle_t blas,
                                 cu::Span<const float> matrix, int inputs, const float* in,
                                 float keep, float* out) {
  const float one = 1;
  const int outputs = static_cast<int>(matrix.size()) / inputs;
  return cu::check(cublasSgemv(blas, CUBLAS_OP_T, inputs, outputs, &one, matrix.data(), inputs, in,
                               1, &keep, out, 1),
                   "cublasSgemv");
}

struct Layer {
  cu::Buffer<float> project, merge, widen, narrow;
};

struct Model {
  static cu::Result<Model> create(const cu::Resources& resources) {
    std::mt19937 random{1};
    const auto matrix = [&](int outputs, int inputs) {
      const float range = std::sqrt(3.0f / static_cast<float>(inputs));
      std::vector<float> weights(static_cast<std::size_t>(outputs * inputs));
      for (float& weight : weights) weight = std::uniform_real_distribution{-range, range}(random);
      return cu::Buffer<float>::from(resources, weights);
    };
    Model model;
    CULVERT_ASSIGN(model.blas, cu::cublas_handle(resources));
    CULVERT_ASSIGN(model.embedding, matrix(vocabulary, width));
    CULVERT_ASSIGN(model.readout, matrix(vocabulary, width));
    for (Layer& layer : model.stack) {
      CULVERT_ASSIGN(layer.project, matrix(3 * width, width));
      CULVERT_ASSIGN(layer.merge, matrix(width, width));
      CULVERT_ASSIGN(layer.widen, matrix(hidden, width));
      CULVERT_ASSIGN(layer.narrow, matrix(width, hidden));
    }
    CULVERT_ASSIGN(model.state, cu::Buffer<float>::zeros(resources, width));
    CULVERT_ASSIGN(model.narrow, cu::Buffer<float>::zeros(resources, width));
    CULVERT_ASSIGN(model.wide, cu::Buffer<float>::zeros(resources, hidden));
    CULVERT_ASSIGN(model.chosen, cu::Buffer<int>::zeros(resources, 1));
    CULVERT_ASSIGN(model.next, cu::PinnedBuffer<int>::zeros(1));
    CULVERT_ASSIGN(model.cache,
                   cu::GrowableBuffer<float>::create(resources, longest * cached_per_token));
    return model;
  }

  /// Makes room in the cache for the token at `position`, and some more. The cache does not move.
  cu::Result<void> make_room(const cu::Target& on, int position) {
    const auto wanted = static_cast<std::size_t>((position / 32 + 1) * 32 * cached_per_token);
    return wanted > cache.size() ? cache.resize(on, wanted) : cu::Result<void>{};
  }

  /// Leaves the token that follows `token` in `next`. The pointers in the structs keep their
  /// buffers alive.
  template <class Number>
  cu::Result<void> predict(const cu::Target& on, Number token, Number position) {
    const auto product = [&](auto&&... arguments) {
      return is_pure ? cu::enqueue(on, cu::pure(multiply), blas, arguments...)
                     : cu::enqueue(on, multiply, blas, arguments...);
    };
    const Normalize normalize{state.data(), narrow.data()};
    CULVERT_TRY(
        cu::launch(on, {1, width}, Embed<Number>{embedding.data(), token, position, state.data()}));
    float* cached = cache.data();
    for (const Layer& layer : stack) {
      CULVERT_TRY(cu::launch(on, {1, width}, normalize));
      CULVERT_TRY(product(layer.project, width, narrow, 0.0f, wide));
      CULVERT_TRY(cu::launch(on, {heads, head_width},
                             Attend<Number>{wide.data(), cached, position, narrow.data()}));
      CULVERT_TRY(product(layer.merge, width, narrow, 1.0f, state));
      CULVERT_TRY(cu::launch(on, {1, width}, normalize));
      CULVERT_TRY(product(layer.widen, width, narrow, 0.0f, wide));
      CULVERT_TRY(cu::launch(on, {1, hidden}, Rectify{wide.data()}));
      CULVERT_TRY(product(layer.narrow, hidden, wide, 1.0f, state));
      cached += 2 * width;
    }
    CULVERT_TRY(cu::launch(on, {1, width}, normalize));
    CULVERT_TRY(product(readout, width, narrow, 0.0f, wide));
    CULVERT_TRY(cu::launch(on, {1, vocabulary}, Choose{wide.data(), chosen.data()}));
    return cu::copy(on, chosen, next);
  }

  /// A product depends on its arguments alone. So a `Replay` may capture it once.
  bool is_pure = true;
  cublasHandle_t blas = nullptr;
  cu::Buffer<float> embedding, readout;
  Layer stack[layers];
  cu::Buffer<float> state, narrow, wide;
  cu::GrowableBuffer<float> cache;
  cu::Buffer<int> chosen;
  cu::PinnedBuffer<int> next;
};

}  // namespace decoder

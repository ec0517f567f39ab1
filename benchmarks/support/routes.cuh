#pragma once

// Memory for timing copies, and checks that the copies arrive. Between copies every array holds
// the same pattern, so a check spoils the destination and sees that one copy restores it.

#include "gpu.hpp"

#include <cstdint>
#include <vector>

namespace bench {

using Word = std::uint32_t;

__host__ __device__ inline Word pattern(std::size_t index) {
  return static_cast<Word>(index + 1) * 2654435761U;
}

static __global__ void write_pattern(Word* words, std::size_t count, Word flip) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) words[i] = pattern(i) ^ flip;
}

static __global__ void flag_mismatch(const Word* words, std::size_t count, int* flag) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count && words[i] != pattern(i)) *flag = 1;
}

/// One kind of copy. Raw CUDA gets memory from its own allocators, and Culvert gets buffers.
struct Route {
  std::string name;
  cudaMemcpyKind kind;
  const Word* raw_from;
  Word* raw_to;
  cu::Span<const Word> from;
  cu::Span<Word> to;
};

class Routes {
 public:
  static constexpr std::size_t most_bytes = std::size_t{1} << 30;

  Routes() {
    for (Word* words : {device_.data(), other_device_.data(), as_words(raw_device_)}) {
      write(words, most_words, 0);
    }
    for (Word* words : {pageable_.data(), pinned_.data(), as_words(raw_pinned_)}) {
      must(cudaMemcpy(words, device_.data(), most_bytes, cudaMemcpyDeviceToHost));
    }
  }

  Route pageable_up() {
    return {"pageable to device",  cudaMemcpyHostToDevice,         pageable_.data(),
            as_words(raw_device_), {pageable_.data(), most_words}, device_};
  }
  Route pageable_down() {
    return {"device to pageable",
            cudaMemcpyDeviceToHost,
            as_words(raw_device_),
            raw_pageable_.data(),
            device_,
            {pageable_.data(), most_words}};
  }
  Route pinned_up() {
    return {"pinned to device",
            cudaMemcpyHostToDevice,
            as_words(raw_pinned_),
            as_words(raw_device_),
            pinned_,
            device_};
  }
  Route pinned_down() {
    return {"device to pinned",
            cudaMemcpyDeviceToHost,
            as_words(raw_device_),
            as_words(raw_pinned_),
            device_,
            pinned_};
  }
  Route on_device() {
    return {"device to device",
            cudaMemcpyDeviceToDevice,
            as_words(raw_device_),
            as_words(raw_other_device_),
            device_,
            other_device_};
  }

  [[nodiscard]] bool is_pageable(cu::Span<Word> words) const {
    return words.data() == pageable_.data();
  }

  /// A round of one raw copy, until it is done.
  static auto raw_copy(const Route& route, std::size_t bytes, cudaStream_t stream) {
    return [=] {
      return time_calls(
          1,
          [&] { must(cudaMemcpyAsync(route.raw_to, route.raw_from, bytes, route.kind, stream)); },
          [&] { must(cudaStreamSynchronize(stream)); });
    };
  }

  /// The same through Culvert.
  auto copy(const Route& route, std::size_t bytes) const {
    const auto from = must(route.from.subspan(0, bytes / sizeof(Word)));
    const auto to = must(route.to.subspan(0, bytes / sizeof(Word)));
    return [this, from, to] {
      return time_calls(1, [&] { must(cu::copy(stream_, from, to)); }, [&] { finish(stream_); });
    };
  }

  /// Checks one copy through Culvert: all of it on the device, and on the host the last word and
  /// every `host_stride`th before it.
  void verify(const Route& route, std::size_t bytes, std::size_t host_stride) {
    const std::size_t count = bytes / sizeof(Word);
    Word* const to = route.to.data();
    bool right = true;
    if (route.kind == cudaMemcpyDeviceToHost) {
      const std::size_t first = (count - 1) % host_stride;
      for (std::size_t i = first; i < count; i += host_stride) to[i] = ~pattern(i);
      copy(route, bytes)();
      for (std::size_t i = first; i < count; i += host_stride) right &= to[i] == pattern(i);
    } else {
      write(to, count, ~Word{0});
      copy(route, bytes)();
      must(cu::fill(stream_, flag_, 0));
      must(cu::launch(stream_, cu::LaunchConfig::for_elements(count), flag_mismatch, to, count,
                      flag_));
      right = must(cu::read_element(stream_, flag_)) == 0;
    }
    require(right, route.name + ": a copy of " + std::to_string(bytes) + " bytes arrived wrong");
  }

 private:
  static constexpr std::size_t most_words = most_bytes / sizeof(Word);

  static Word* as_words(const auto& memory) { return static_cast<Word*>(memory.get()); }
  static cudaError_t device_memory(void** out) { return cudaMalloc(out, most_bytes); }
  static cudaError_t pinned_memory(void** out) { return cudaMallocHost(out, most_bytes); }

  void write(Word* words, std::size_t count, Word flip) const {
    must(cu::launch(stream_, cu::LaunchConfig::for_elements(count), write_pattern, words, count,
                    flip));
    finish(stream_);
  }

  cu::Stream stream_ = must(cu::Stream::create());
  std::vector<Word> pageable_ = std::vector<Word>(most_words);
  // A shared destination would cost each side the cache misses that the other left behind.
  std::vector<Word> raw_pageable_ = std::vector<Word>(most_words);
  cu::PinnedBuffer<Word> pinned_ = must(cu::PinnedBuffer<Word>::uninitialized(most_words));
  cu::Buffer<Word> device_ = must(cu::Buffer<Word>::uninitialized(stream_, most_words));
  cu::Buffer<Word> other_device_ = must(cu::Buffer<Word>::uninitialized(stream_, most_words));
  cu::Buffer<int> flag_ = must(cu::Buffer<int>::zeros(stream_, 1));
  Raw<void*, cudaFreeHost> raw_pinned_{pinned_memory};
  Raw<void*, cudaFree> raw_device_{device_memory};
  Raw<void*, cudaFree> raw_other_device_{device_memory};
};

}  // namespace bench

#pragma once

#include "support/testing.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>

#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

namespace testing {

/// What every `MemoryResource` must do. Needs `require_gpu`, and 16 MiB from the resource.
/// All that it allocates is back with the resource on return.
inline void check_resource(const std::shared_ptr<cu::MemoryResource>& resource);

namespace conformance {

using Resource = std::shared_ptr<cu::MemoryResource>;
using Bytes = std::vector<unsigned char>;
template <cu::MemoryKind Kind>
using Block = cu::BasicBuffer<unsigned char, Kind>;

/// Blocks of many sizes are aligned, of the resource's kind, and do not overlap.
template <cu::MemoryKind Kind>
void separate_blocks(const Resource& resource, const cu::Stream& stream) {
  constexpr cudaMemoryType types[] = {cudaMemoryTypeUnregistered, cudaMemoryTypeHost,
                                      cudaMemoryTypeManaged, cudaMemoryTypeDevice};
  std::vector<Block<Kind>> blocks;
  for (const int bytes : {1, 1, 255, 256, 257, 4097, 65536, (3 << 20) + 1}) {
    auto& block = blocks.emplace_back(must(Block<Kind>::uninitialized(stream, bytes, resource)));
    CHECK(reinterpret_cast<std::uintptr_t>(block.data()) % cu::MemoryResource::alignment == 0);
    must(cu::fill(stream, block, static_cast<unsigned char>(blocks.size())));
  }
  unsigned char mark = 0;
  for (const Block<Kind>& block : blocks) {
    CHECK((must(cu::to_vector(stream, block)) == Bytes(block.size(), ++mark)));
    cudaPointerAttributes attributes{};
    must(cu::check(cudaPointerGetAttributes(&attributes, block.data())));
    CHECK(attributes.type == types[static_cast<int>(Kind)]);
  }
}

/// Threads allocate at once, and use and free on other streams than they allocated on.
template <cu::MemoryKind Kind>
void many_threads(const Resource& resource, const cu::Stream& shared) {
  const auto work = [&](unsigned char mark) -> cu::Result<bool> {
    CULVERT_ASSIGN(const auto own, cu::Stream::create());
    for (std::size_t round = 1; round <= 8; ++round) {
      const Bytes bytes(round * 1001, mark);
      CULVERT_ASSIGN(const auto block, Block<Kind>::from(own, bytes, resource));
      CULVERT_ASSIGN(const Bytes back, cu::to_vector(round % 2 == 0 ? own : shared, block));
      if (back != bytes) return false;
    }
    return true;
  };
  std::vector<cu::Result<bool>> outcomes(4);
  std::vector<std::thread> threads;
  threads.reserve(outcomes.size());
  for (std::size_t i = 0; i < outcomes.size(); ++i) {
    threads.emplace_back([&, i] { outcomes[i] = work(static_cast<unsigned char>(i + 1)); });
  }
  for (std::thread& thread : threads) thread.join();
  for (const auto& outcome : outcomes) CHECK(must(outcome));
}

/// Allocating and freeing do not disturb a capture.
template <cu::MemoryKind Kind>
void inside_a_capture(const Resource& resource, const cu::Stream& stream) {
  auto older = must(Block<Kind>::zeros(stream, 64, resource));
  auto capture = must(cu::Capture::begin(stream));
  older = must(Block<Kind>::uninitialized(stream, 64, resource));
  older = {};
  CHECK(must(must(capture.end()).nodes()).empty());
}

/// Too much is an error that harms nothing, and trimming leaves live blocks alone.
template <cu::MemoryKind Kind>
void running_out(const Resource& resource, const cu::Stream& stream) {
  const auto live = must(Block<Kind>::from(stream, {1, 2, 3}, resource));
  // A system may try to provide any amount of the other kinds.
  if constexpr (Kind == cu::MemoryKind::device) {
    must_fail(Block<Kind>::uninitialized(stream, std::size_t{1} << 40, resource),
              cudaErrorMemoryAllocation, {"1099511627776 bytes"});
  }
  resource->trim();
  CHECK(must(cu::to_vector(stream, live)) == Bytes{1, 2, 3});
  CHECK(must(Block<Kind>::zeros(stream, 0, resource)).empty());
}

template <cu::MemoryKind Kind>
void check_all(const Resource& resource) {
  const auto stream = must(cu::Stream::create());
  separate_blocks<Kind>(resource, stream);
  many_threads<Kind>(resource, stream);
  inside_a_capture<Kind>(resource, stream);
  running_out<Kind>(resource, stream);
}

}  // namespace conformance

inline void check_resource(const std::shared_ptr<cu::MemoryResource>& resource) {
  using enum cu::MemoryKind;
  INFO(cu::to_string(*resource));
  const HandlerLog log;
  must(cu::collect());
  const auto holders = resource.use_count();
  switch (resource->kind()) {
    case host: conformance::check_all<host>(resource); break;
    case pinned: conformance::check_all<pinned>(resource); break;
    case managed: conformance::check_all<managed>(resource); break;
    case device: conformance::check_all<device>(resource); break;
  }
  must(cu::collect());
  CHECK(resource.use_count() == holders);
  CHECK(HandlerLog::messages() == std::vector<std::string>{});
}

}  // namespace testing

// Scattered copies, and growing a buffer.

#include "support/gpu.hpp"

#include <culvert/memory/copy_batch.hpp>
#include <culvert/memory/growable_buffer.hpp>

#include <algorithm>
#include <numeric>
#include <random>

namespace {

using namespace bench;
using Bytes = cu::Buffer<unsigned char>;

/// `count` pieces of `size` bytes, from and to shuffled places. Each variant builds its own list.
template <cu::MemoryKind From>
void compare(Report& report, std::size_t count, std::size_t size, const Target& target,
             std::size_t skew = 0) {
  const RawStream raw;
  const auto stream = must(cu::Stream::create());
  std::vector<unsigned char> values(2 * count * size + skew);
  for (std::size_t i = 0; i < values.size(); i += 61)
    values[i] = static_cast<unsigned char>(i % 251);
  const auto from = must(cu::BasicBuffer<unsigned char, From>::from(stream, values));
  auto to = must(Bytes::zeros(stream, 2 * count * size));
  auto raw_to = must(Bytes::zeros(stream, to.size()));
  finish(stream);
  std::mt19937 random{1};
  std::vector<std::size_t> sources(2 * count);
  std::iota(sources.begin(), sources.end(), 0);
  std::shuffle(sources.begin(), sources.end(), random);
  std::vector<std::size_t> destinations = sources;
  std::shuffle(destinations.begin(), destinations.end(), random);
  const auto source = [&](std::size_t i) { return sources[i] * size + skew; };
  const auto destination = [&](std::size_t i) { return destinations[i] * size; };

  Race race;
  const auto add = [&](auto call, const auto& on) -> const Time& {
    return race.add([=] { return time_calls(1, call, [=] { finish(on); }); });
  };
  const Time& loop = add(
      [&] {
        for (std::size_t i = 0; i < count; ++i) {
          must(cudaMemcpyAsync(raw_to.data() + destination(i), from.data() + source(i), size,
                               cudaMemcpyDefault, raw.get()));
        }
      },
      raw.get());
  const Time& batched = add(
      [&] {
        cu::CopyBatch batch;
        batch.reserve(count);
        for (std::size_t i = 0; i < count; ++i)
          batch.add(from.subspan(source(i), size), to.subspan(destination(i), size));
        must(cu::copy(stream, batch));
      },
      cu::StreamRef{stream});
#if CUDART_VERSION >= 13000
  const Time& native = add(
      [&] {
        std::vector<void*> into(count);
        std::vector<const void*> out_of(count);
        const std::vector<std::size_t> sizes(count, size);
        for (std::size_t i = 0; i < count; ++i) {
          into[i] = raw_to.data() + destination(i);
          out_of[i] = from.data() + source(i);
        }
        cudaMemcpyAttributes attributes{};
        attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
        std::size_t first = 0;
        must(cudaMemcpyBatchAsync(into.data(), out_of.data(), sizes.data(), count, &attributes,
                                  &first, 1, raw.get()));
      },
      raw.get());
#endif
  race.run({target.ratio < 1 ? 300ms : 30ms});
  require(must(cu::to_vector(stream, to)) == must(cu::to_vector(stream, raw_to)),
          "the copies differ");
  const std::string work = std::to_string(count) + " x " +
                           format(static_cast<double>(size), Unit::bytes) +
                           (skew != 0 ? ", misaligned" : "");
  report.add({work, "cudaMemcpyAsync", loop.total, batched.total, target});
#if CUDART_VERSION >= 13000
  report.add({work, "cudaMemcpyBatch", native.total, batched.total, at_most(1)});
#endif
  if (target.ratio < 1)
    report.add({work + ", on the host", "cudaMemcpyAsync", loop.host, batched.host});
}

template <cu::MemoryKind From>
void scatter(Report& report, double gain) {
  compare<From>(report, 1000, 4096, faster(gain));
  compare<From>(report, 1000, 4096, at_most(1.1), 1);
  compare<From>(report, 10'000, 256, at_most(1.1));
  for (const std::size_t count : {1U, 2U, 4U, 12U, 32U}) {
    for (const std::size_t size : {64U, 64U << 10, 1U << 20, 4U << 20}) {
      compare<From>(report, count, size, at_most(1.1));
    }
  }
  compare<From>(report, 500, 64 << 10, at_most(1.1));
  compare<From>(report, 32, 64 << 10, at_most(1.1), 3);
  compare<From>(report, 8, 4 << 20, at_most(1.1), 3);
  compare<From>(report, 4, 16 << 20, at_most(1.1));
}

void grow(Report& report) {
  constexpr std::size_t first = std::size_t{1} << 30;
  constexpr std::size_t last = 16 * first;
  const auto stream = must(cu::Stream::create());
  std::size_t mapped = 0;
  const auto doubling = [&](auto& buffer) {
    must(cu::fill(stream, buffer, 7));
    finish(stream);
    const Time time = time_calls(
        1,
        [&] {
          while (buffer.size() < last) must(buffer.resize(stream, 2 * buffer.size()));
        },
        [&] { finish(stream); });
    require(must(cu::read_element(stream, buffer, first - 1)) == 7 &&
                must(cu::read_element(stream, buffer, last - 1)) == 0,
            "growing lost the contents");
    return time;
  };
  Race race;
  const Time& moving = race.add([&] {
    auto buffer = must(Bytes::uninitialized(stream, first));
    return doubling(buffer);
  });
  const Time& in_place = race.add([&] {
    auto buffer = must(cu::GrowableBuffer<unsigned char>::create(stream, last));
    must(buffer.resize(stream, first));
    const Time time = doubling(buffer);
    mapped = buffer.mapped_bytes();
    return time;
  });
  race.run();
  const std::size_t pooled = must(must(cu::builtin_pool())->usage()).reserved;
  report.add(
      {"doubling from 1 to 16 GiB", "Buffer::resize", moving.total, in_place.total, faster(2)});
  report.add({"the same, on the host", "Buffer::resize", moving.host, in_place.host});
  report.add({"memory taken",
              "Buffer::resize",
              static_cast<double>(pooled),
              static_cast<double>(mapped),
              {},
              Unit::bytes});
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [](Report& report) {
    report.begin(open_gpu());
    must(cu::CopyBatch::preload(cu::StreamRef::legacy()));
    report.section("growing", grow);
    report.section("copies on the device",
                   [](Report& r) { scatter<cu::MemoryKind::device>(r, 100); });
    report.section("copies from pinned memory",
                   [](Report& r) { scatter<cu::MemoryKind::pinned>(r, 15); });
  });
}

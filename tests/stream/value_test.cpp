#include "support/gate.hpp"
#include "support/lifetimes.hpp"
#include "support/opener.hpp"

#include <culvert/stream/value_batch.hpp>

#include <cstdint>
#include <vector>

using namespace testing;
using cu::Comparison;
using std::uint32_t;
using std::uint64_t;

namespace {

template <class T>
struct Wait {
  Comparison comparison;
  T value;
  T closed;  ///< A word that does not end it.
  T open;    ///< One that does.
};

template <class T>
std::vector<Wait<T>> waits() {
  constexpr T ones = ~T{0};
  constexpr T high = T{1} << (8 * sizeof(T) - 2);
  return {{Comparison::greater_or_equal, 5, 4, 5},
          {Comparison::greater_or_equal, high, 7, high + 1},
          {Comparison::greater_or_equal, 2, ones, 3},  // The counter wraps.
          {Comparison::equal, high + 5, 5, high + 5},
          {Comparison::equal, 5, 6, 5},
          {Comparison::bitwise_and, high | 2, 5, high},
          {Comparison::bitwise_nor, 1, ones - 1, ones - high}};
}

template <class T>
void check_waits_on_host() {
  for (const Wait<T>& wait : waits<T>()) {
    CAPTURE(to_string(wait.comparison), wait.value);
    T word = wait.closed;
    const cu::BasicFlagView<T> flag{&word};
    CHECK_FALSE(flag.test(wait.value, wait.comparison));
    flag.store(wait.open);
    CHECK(flag.test(wait.value, wait.comparison));
  }
}

template <class T>
void check_waits_on_stream() {
  const auto stream = must(cu::Stream::create());
  for (const Wait<T>& wait : waits<T>()) {
    CAPTURE(to_string(wait.comparison), wait.value);
    const auto flag = must(cu::BasicFlag<T>::create(wait.closed));
    Opener opener{flag, wait.open};
    must(cu::wait_value(stream, flag, wait.value, {.comparison = wait.comparison}));
    CHECK(is_held_up(stream));
    opener.open();
    must(stream.synchronize(10s));
  }
}

template <class T, cu::MemoryKind Kind>
cu::BasicBuffer<T, Kind> plain_zeros(const cu::Stream& stream, std::size_t size) {
  return must(cu::BasicBuffer<T, Kind>::zeros(stream, size, must(cu::PlainResource::create(Kind))));
}

}  // namespace

TEST_CASE("the host evaluates every comparison, in both widths", "[value]") {
  check_waits_on_host<uint32_t>();
  check_waits_on_host<uint64_t>();
}

TEST_CASE("each comparison holds a stream until it is met, in both widths", "[value][gpu]") {
  require_gpu();
  check_waits_on_stream<uint32_t>();
  check_waits_on_stream<uint64_t>();
}

TEST_CASE("a value is written in stream order, with or without a barrier", "[value][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto narrow = must(cu::Flag::create());
  const auto wide = must(cu::Flag64::create());
  Gate gate{stream};
  must(cu::write_value(stream, narrow, 7));
  must(cu::write_value(stream, wide, 0x1234'5678'9abc'def0, {.memory_barrier = false}));
  CHECK(must(narrow.load()) == 0);
  gate.open();
  must(stream.synchronize(10s));
  CHECK(must(narrow.load()) == 7);
  CHECK(must(wide.load()) == 0x1234'5678'9abc'def0);
}

TEST_CASE("a write to plain memory changes that element alone", "[value][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto device = plain_zeros<int, cu::MemoryKind::device>(stream, 4);
  auto pinned = plain_zeros<std::int64_t, cu::MemoryKind::pinned>(stream, 3);
  must(cu::write_value(stream, must(device.subspan(1, 1)), -2));
  must(cu::write_value(stream, device.data() + 3, 9));
  must(cu::write_value(stream, must(pinned.subspan(1, 1)), -3));
  CHECK(must(cu::to_vector(stream, device)) == std::vector{0, -2, 0, 9});
  CHECK(must(cu::to_vector(stream, pinned)) == std::vector<std::int64_t>{0, -3, 0});
}

TEST_CASE("unsuitable memory is named in a value operation's error", "[value][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto pooled = must(Ints::zeros(stream, 1, must(cu::builtin_pool())));
  auto pinned = must(cu::PinnedBuffer<int>::zeros(1));
  auto managed = must(cu::ManagedBuffer<int>::zeros(1));
  auto plain = plain_zeros<uint32_t, cu::MemoryKind::device>(stream, 4);
  int pageable = 0;
  constexpr auto invalid = cudaErrorInvalidValue;
  must_fail(cu::write_value(stream, pooled, 1), invalid, {"pool memory", "Flag"});
  must_fail(cu::write_value(stream, pinned, 1), invalid, {"pool memory"});
  must_fail(cu::wait_value(stream, managed, 0), invalid, {"managed memory"});
  must_fail(cu::write_value(stream, &pageable, 1), invalid, {"pageable memory"});
  must_fail(cu::write_value(stream, plain, 1), invalid, {"1 element", "given 4"});
  must_fail(cu::write_value(stream, static_cast<int*>(nullptr), 1), invalid, {"null"});
  must_fail(cu::write_value(stream, reinterpret_cast<uint64_t*>(plain.data() + 1), 1), invalid,
            {"misaligned", "64 bits", "multiple of 8"});
  must_fail(cu::write_value(stream, cu::Flag{}, 1), cudaErrorInvalidResourceHandle, {"flag"});
  require_usable(stream);
}

TEST_CASE("the flush option works, or is named as unsupported", "[value][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto flag = must(cu::Flag::create(1));
  const auto outcome = cu::wait_value(stream, flag, 1, {.flush = true});
  if (must(must(stream.device()).attribute(cudaDevAttrCanFlushRemoteWrites)) != 0) {
    must(outcome);
  } else {
    must_fail(outcome, cudaErrorNotSupported, {"flush"});
  }
  must(stream.synchronize(10s));
}

TEST_CASE("captured value operations run at each launch", "[value][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto go = must(cu::Flag::create());
  const auto done = must(cu::Flag::create());
  const auto exec = executable(stream, [&]() -> cu::Result<void> {
    CULVERT_TRY(cu::wait_value(stream, go, 1));
    return cu::write_value(stream, done, 5);
  });
  for (int round = 0; round < 2; ++round) {
    must(go.store(0));
    must(done.store(0));
    Opener opener{go, 1};
    must(exec.launch(stream));
    CHECK(is_held_up(stream));
    CHECK(must(done.load()) == 0);
    opener.open();
    must(stream.synchronize(10s));
    CHECK(must(done.load()) == 5);
  }
}

TEST_CASE("an ignored value error fails the capture", "[value][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  int pageable = 0;
  must_fail(cu::capture(stream, [&] { static_cast<void>(cu::write_value(stream, &pageable, 1)); }),
            cudaErrorInvalidValue, {"write_value", "pageable"});
  require_usable(stream);
}

TEST_CASE("a batch of any length is written whole and in order", "[batch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  for (const uint32_t size : {0U, 1U, 254U, 255U, 256U, 510U, 1000U}) {
    CAPTURE(size);
    auto words = plain_zeros<uint32_t, cu::MemoryKind::device>(stream, size + 1);
    std::vector<uint32_t> expected(size + 1);
    cu::ValueBatch each;
    cu::ValueBatch last;
    for (uint32_t i = 0; i < size; ++i) {
      each.write(must(words.subspan(i, 1)), expected[i] = 3 * i + 1);
      last.write(words.data() + size, expected[size] = i + 1);
    }
    CHECK(each.size() == size);
    must(each.enqueue(stream));
    must(last.enqueue(stream));
    CHECK(must(cu::to_vector(stream, words)) == expected);
  }
}

TEST_CASE("a batch stops at its wait, and can be enqueued again", "[batch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto before = must(cu::Flag::create());
  const auto go = must(cu::Flag64::create());
  const auto after = must(cu::Flag64::create());
  cu::ValueBatch batch;
  batch.write(before, 1).barrier().wait(go, 9, {.comparison = Comparison::equal});
  batch.barrier(cu::BarrierScope::device).write(after, uint64_t{1} << 40);
  for (int round = 0; round < 2; ++round) {
    must(before.store(0));
    must(go.store(0));
    must(after.store(0));
    Opener opener{go, 9};
    must(batch.enqueue(stream));
    must(before.wait(1, 10s));
    CHECK(is_held_up(stream));
    CHECK(must(after.load()) == 0);
    opener.open();
    must(stream.synchronize(10s));
    CHECK(must(after.load()) == uint64_t{1} << 40);
  }
}

TEST_CASE("one bad entry keeps the whole batch from being enqueued", "[batch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto plain = plain_zeros<int, cu::MemoryKind::device>(stream, 1);
  auto pooled = must(Ints::zeros(stream, 1, must(cu::builtin_pool())));
  cu::ValueBatch batch;
  for (int i = 0; i < 300; ++i) batch.write(plain, 1);
  batch.write(pooled, 1);
  must_fail(batch.enqueue(stream), cudaErrorInvalidValue, {"entry 300 of 301", "pool memory"});
  CHECK(must(cu::read_element(stream, plain)) == 0);
}

TEST_CASE("a batch, and then its graph, keep its buffers alive", "[batch][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto resource =
      std::make_shared<CountingResource>(must(cu::PlainResource::create(cu::MemoryKind::device)));
  {
    cu::ValueBatch batch;
    batch.write(must(Ints::zeros(stream, 1, resource)), 4);
    try_to_release();
    CHECK(resource->live == 1);
    const auto exec = executable(stream, [&] { return batch.enqueue(stream); });
    batch.clear();
    CHECK(batch.empty());
    try_to_release();
    CHECK(resource->live == 1);
    must(exec.launch(stream));
    must(stream.synchronize(10s));
  }
  CHECK(drains(*resource));
}

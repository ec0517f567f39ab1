#include "support/counting_resource.hpp"
#include "support/gate.hpp"
#include "support/kernels.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/buffer_2d.hpp>
#include <culvert/memory/read_back.hpp>

#include <catch2/catch_template_test_macros.hpp>

#include <array>

using namespace testing;

namespace {

using Ints = std::vector<int>;

template <class B>
concept HostIndexable = requires(B& buffer) { buffer[0]; };

static_assert(!std::is_copy_constructible_v<cu::Buffer<int>> &&
              std::is_nothrow_move_constructible_v<cu::Buffer<int>>);
static_assert(!HostIndexable<cu::Buffer<int>> && HostIndexable<cu::PinnedBuffer<int>>);
static_assert(std::is_trivially_copyable_v<cu::Span<int>>);
static_assert(std::is_convertible_v<cu::Span<int>, cu::Span<const int>> &&
              !std::is_constructible_v<cu::Span<int>, cu::Span<const int>>);
static_assert(std::is_convertible_v<const cu::Buffer<int>&, cu::Span<const int>> &&
              !std::is_convertible_v<const cu::Buffer<int>&, cu::Span<int>>);

}  // namespace

#define EACH_KIND \
  cu::Buffer<int>, cu::PinnedBuffer<int>, cu::ManagedBuffer<int>, cu::HostBuffer<int>

namespace {

template <class B>
concept GivesSpan = requires { std::declval<B>().span(); } || requires {
  std::declval<B>().subspan(0, 1);
} || requires { std::declval<B>().subspan(1); };
template <class B>
concept GivesRegion =
    requires { std::declval<B>().span(); } || requires { std::declval<B>().region(0, 0, 1, 1); };
template <class R>
concept GivesRows = requires { cu::as_2d(std::declval<R>(), 1, 1); };

static_assert(GivesSpan<cu::Buffer<int>&> && GivesSpan<const cu::Buffer<int>&> &&
              !GivesSpan<cu::Buffer<int>>);
static_assert(std::is_convertible_v<cu::Buffer<int>&, cu::Span<const int>> &&
              !std::is_convertible_v<cu::Buffer<int>, cu::Span<int>> &&
              !std::is_convertible_v<cu::Buffer<int>, cu::Span<const int>> &&
              !std::is_convertible_v<cu::Buffer2D<int>, cu::Span2D<const int>>);
static_assert(GivesRegion<cu::Buffer2D<int>&> && !GivesRegion<cu::Buffer2D<int>>);
static_assert(GivesRows<std::vector<int>&> && GivesRows<cu::Span<int>> &&
              !GivesRows<std::vector<int>> && !GivesRows<cu::Buffer<int>>);

}  // namespace

TEST_CASE("a span seen as another type is checked, and still knows its buffer", "[buffer]") {
  auto bytes = must(cu::HostBuffer<std::byte>::zeros(12));
  const cu::Span<int> words = must(must(bytes.subspan(4)).as<int>());
  REQUIRE(words.size() == 2);
  words[1] = -1;
  CHECK(bytes[11] == std::byte{0xFF});
  CHECK(cu::reads(words).owner == cu::reads(bytes).owner);
  must_fail(bytes.span().as<double>(), cudaErrorInvalidValue, {"12 bytes", "of 8 bytes"});
  must_fail(must(bytes.subspan(2, 8)).as<int>(), cudaErrorInvalidValue, {"not aligned"});
}

TEST_CASE("a HostBuffer works without a GPU", "[buffer]") {
  auto buffer = must(cu::HostBuffer<int>::from(std::array{1, 2, 3}));
  CHECK(buffer.size_bytes() == 12);
  const auto shared = buffer.share();
  buffer[2] = 30;
  const auto moved = std::move(buffer);
  CHECK((buffer.empty() && buffer.data() == nullptr));  // NOLINT(bugprone-use-after-move)
  CHECK(moved.data() == shared.data());
  CHECK(Ints(shared.begin(), shared.end()) == Ints{1, 2, 30});
  CHECK(must(cu::HostBuffer<double>::zeros(9))[8] == 0.0);
  CHECK(must(cu::HostBuffer<int>::from({4, 5}))[1] == 5);
  must_fail(moved.device(), cudaErrorInvalidValue, {"no device"});
}

TEST_CASE("a length that is negative or overflows gives the numbers", "[buffer]") {
  must_fail(cu::HostBuffer<int>::zeros(-3), cudaErrorInvalidValue, {"negative: -3"});
  must_fail(cu::HostBuffer<int>::zeros((std::size_t{1} << 62) + 1), cudaErrorInvalidValue,
            {"4611686018427387905 elements of 4 bytes overflow"});
  must_fail(cu::Buffer<char>::uninitialized(cu::StreamRef::legacy(), SIZE_MAX),
            cudaErrorInvalidValue, {"18446744073709551615 elements"});
}

TEST_CASE("a subspan is inside its span, or an error with the numbers", "[span]") {
  int numbers[5]{0, 1, 2, 3, 4};
  const cu::Span<int> all{static_cast<int*>(numbers), 5};
  for (int offset = -1; offset <= 6; ++offset) {
    for (int count = -1; count <= 6; ++count) {
      CAPTURE(offset, count);
      const auto part = all.subspan(offset, count);
      REQUIRE(part.has_value() == (offset >= 0 && count >= 0 && offset + count <= 5));
      if (part)
        CHECK((part->data() == all.data() + offset && part->end() - part->begin() == count));
    }
    CHECK(all.subspan(offset).has_value() == (offset >= 0 && offset <= 5));
  }
  CHECK(must(must(all.subspan(1)).subspan(2))[1] == 4);
  must_fail(all.subspan(3, 4), cudaErrorInvalidValue, {"4 elements at offset 3", "in 5 elements"});
  must_fail(all.subspan(2, SIZE_MAX), cudaErrorInvalidValue);
  CHECK(must(cu::Span<int>{}.subspan(0, 0)).empty());
  const cu::Buffer<int> empty_buffer;
  must_fail(empty_buffer.subspan(0, 0), cudaErrorInvalidResourceHandle, {"buffer is empty"});
}

TEST_CASE("an adopted buffer's deleter runs once, and not after an error", "[buffer]") {
  int numbers[2]{};
  int* const start = static_cast<int*>(numbers);
  std::vector<int*> deleted;
  const auto adopt = [&](int* data, int size, cu::ReleaseMode mode = cu::ReleaseMode::when_idle) {
    return cu::HostBuffer<int>::adopt(
        data, size,
        [&, move_only = std::make_unique<int>()](int* gone) { deleted.push_back(gone); }, mode);
  };
  must_fail(adopt(start, -1), cudaErrorInvalidValue, {"negative"});
  must_fail(adopt(nullptr, 1), cudaErrorInvalidValue, {"null"});
  must_fail(adopt(start, 2, cu::ReleaseMode::stream_ordered), cudaErrorInvalidValue);
  auto first = must(adopt(start, 2));
  auto second = first.share();
  first = {};
  CHECK(deleted.empty());
  second = {};
  CHECK(deleted == std::vector{start});
}

TEMPLATE_TEST_CASE("a buffer starts as asked", "[buffer][gpu]", EACH_KIND) {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto contents = [&](const auto& made) { return must(cu::to_vector(stream, made.value())); };
  must(TestType::from(stream, Ints(100, -1)));  // Leaves dirty memory for the next.
  CHECK(contents(TestType::zeros(stream, 100)) == Ints(100));
  CHECK(contents(TestType::from(stream, {1, 2})) == Ints{1, 2});
  CHECK(contents(TestType::from(stream, std::array{3, 4})) == Ints{3, 4});
  const auto source = must(cu::Buffer<int>::from(stream, {5, 6, 7}));
  CHECK(contents(TestType::from(stream, source)) == Ints{5, 6, 7});
  CHECK(contents(TestType::from(stream, must(source.subspan(1, 1)))) == Ints{6});
  CHECK(must(TestType::uninitialized(stream, 7)).size() == 7);
  must_fail(TestType::from(stream, cu::Buffer<int>{}), cudaErrorInvalidResourceHandle, {"source"});
}

TEMPLATE_TEST_CASE("zero length works everywhere", "[buffer][gpu]", EACH_KIND) {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto none = must(TestType::zeros(stream, 0));
  Ints nothing;
  must(cu::copy(stream, must(TestType::from(stream, nothing)), none));
  must(cu::copy(stream, none, nothing));
  must(cu::copy(stream, cu::Span<int>{}, must(none.subspan(0, 0))));
  must(cu::fill(stream, none, 1));
  CHECK(must(cu::to_vector(stream, none)).empty());
  must_fail(cu::read_element(stream, none), cudaErrorInvalidValue, {"read_element", "0 elements"});
  const auto graph = must(cu::capture(stream, [&] { return cu::copy(stream, nothing, none); }));
  CHECK(must(graph.nodes()).empty());
}

TEMPLATE_TEST_CASE("resize keeps what fits and zeroes the rest", "[buffer][gpu]", EACH_KIND) {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto buffer = must(TestType::from(stream, {1, 2, 3}));
  const auto earlier = buffer.share();
  const auto resized = [&](int size) {
    must(buffer.resize(stream, size));
    return must(cu::to_vector(stream, buffer));
  };
  CHECK(resized(5) == Ints{1, 2, 3, 0, 0});
  CHECK(resized(2) == Ints{1, 2});
  must_fail(buffer.resize(stream, -1), cudaErrorInvalidValue, {"negative"});
  CHECK(resized(2) == Ints{1, 2});
  CHECK(resized(0).empty());
  CHECK(resized(2) == Ints{0, 0});
  CHECK(must(cu::to_vector(stream, earlier)) == Ints{1, 2, 3});
  must_fail(TestType{}.resize(stream, 1), cudaErrorInvalidResourceHandle);
}

TEST_CASE("resize follows the stream's work, and does not wait for it", "[buffer][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto resource = counting();
  auto buffer = must(cu::Buffer<int>::zeros(stream, 2, resource));
  Gate gate{stream};
  must(cu::launch(stream, {1, 2}, set_all, 2, 8, buffer));
  must(buffer.resize(stream, 3));
  gate.open();
  CHECK(must(cu::to_vector(stream, buffer)) == Ints{8, 8, 0});
  CHECK(resource->live_bytes == 12);
}

TEST_CASE("running out of memory gives the bytes asked for, free and total", "[buffer][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const std::size_t total = must(must(stream.device()).memory()).total;
  const std::string asked = "asked for " + std::to_string(4 * total) + " bytes of device memory";
  const std::string has = " of " + std::to_string(total) + " bytes free";
  auto buffer = must(cu::Buffer<int>::from(stream, {1}));
  must_fail(cu::Buffer<int>::zeros(stream, total), cudaErrorMemoryAllocation,
            {"Buffer::zeros", asked, has, "buffer_test.cpp"});
  must_fail(buffer.resize(stream, total), cudaErrorMemoryAllocation, {"Buffer::resize", asked});
  CHECK(must(cu::to_vector(stream, buffer)) == Ints{1});
}

TEST_CASE("adopted device memory is deleted only after its work", "[buffer][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  void* memory = nullptr;
  must(cu::check(cudaMalloc(&memory, 8)));
  int* const raw = static_cast<int*>(memory);
  const auto frees = std::make_shared<int>(0);
  const auto deleter = [frees](int* data) { *frees += cudaFree(data) == cudaSuccess ? 1 : 100; };
  must_fail(cu::PinnedBuffer<int>::adopt(raw, 2, deleter), cudaErrorInvalidValue, {"not pinned"});
  must_fail(cu::Buffer<int>::adopt(frees.get(), 1, deleter), cudaErrorInvalidValue, {"not device"});

  auto buffer = must(cu::Buffer<int>::adopt(raw, 2, deleter));
  CHECK(must(buffer.device()) == must(stream.device()));
  auto result = must(cu::Buffer<int>::zeros(stream, 2));
  Gate gate{stream};
  must(cu::fill(stream, buffer, 6));
  must(cu::copy(stream, buffer, result));
  buffer = {};
  CHECK(*frees == 0);
  gate.open();
  must(cu::collect());
  CHECK(*frees == 1);
  CHECK(must(cu::to_vector(stream, result)) == Ints{6, 6});
}

TEST_CASE("one value is read back by its index, which is checked", "[buffer][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto buffer = must(cu::Buffer<int>::from(stream, {4, 5, 6}));
  must(cu::launch(stream, {1, 3}, add_to, 3, 10, buffer));
  CHECK(must(cu::read_element(stream, buffer)) == 14);
  CHECK(must(cu::read_element(stream, buffer, 2)) == 16);
  CHECK(must(cu::read_element(stream, cu::Span<const int>{buffer.data() + 1, 1})) == 15);
  must_fail(cu::read_element(stream, buffer, 3), cudaErrorInvalidValue, {"offset 3", "3 elements"});
  must_fail(cu::read_element(stream, buffer, -1), cudaErrorInvalidValue, {"offset -1"});
  must_fail(cu::to_vector(stream, cu::Buffer<int>{}), cudaErrorInvalidResourceHandle);

  auto capture = must(cu::Capture::begin(stream));
  must_fail(cu::to_vector(stream, buffer), cudaErrorStreamCaptureUnsupported);
  must_fail(cu::read_element(stream, buffer), cudaErrorStreamCaptureUnsupported);
  must(capture.end());
}

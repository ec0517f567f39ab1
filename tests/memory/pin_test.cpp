#include "support/gate.hpp"
#include "support/lifetimes.hpp"

#include <culvert/memory/pin_read_only.hpp>
#include <culvert/stream/launch_host.hpp>

#include <algorithm>
#include <stdexcept>
#include <thread>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

using namespace testing;

namespace {

bool is_pinned(const void* memory) {
  cudaPointerAttributes attributes{};
  must(cu::check(cudaPointerGetAttributes(&attributes, memory)));
  return attributes.type == cudaMemoryTypeHost;
}

/// A container whose end shows in `witness`.
struct Witnessed : std::vector<int> {
  std::shared_ptr<int> witness;
};

}  // namespace

TEST_CASE("a pinned scope ends only after the work on its memory", "[pin][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto source = must(Ints::from(stream, all(3)));
  auto values = all(0);
  Gate gate;
  std::jthread opener;
  must(cu::with_pinned(values, [&](cu::Span<int> pinned) {
    CHECK(is_pinned(values.data()));
    gate.hold(stream);
    must(cu::copy(stream, source, pinned));  // Would block if it were pageable.
    must(add(stream, 4, pinned));
    CHECK(values == all(0));
    opener = std::jthread{[&] {
      static_cast<void>(is_held_up(stream));  // Time for a scope that does not wait to end.
      gate.open();
    }};
  }));
  CHECK(values == all(7));
  CHECK_FALSE(is_pinned(values.data()));
}

TEST_CASE("a pinned scope unpins after an error and after an exception", "[pin][gpu]") {
  require_gpu();
  auto values = all(0);
  const auto fails = [](cu::Span<int>) -> cu::Result<void> {
    return cu::Error{cudaErrorUnknown, "the body"};
  };
  must_fail(cu::with_pinned(values, fails), cudaErrorUnknown, {"the body"});
  CHECK_FALSE(is_pinned(values.data()));
  const auto throws = [](cu::Span<int>) { throw std::runtime_error{"thrown"}; };
  CHECK_THROWS_AS(cu::with_pinned(values, throws), std::runtime_error);
  CHECK_FALSE(is_pinned(values.data()));
}

TEST_CASE("memory that cannot be pinned is named, and nothing is lost", "[pin][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto ignore = [](cu::Span<int>) {};
  auto device = must(Ints::zeros(stream, 4));
  must_fail(cu::with_pinned(device, ignore), cudaErrorInvalidValue, {"not pageable"});
  auto values = all(2);
  must(cu::with_pinned(values, [&](cu::Span<int>) {
    constexpr auto already = cudaErrorHostMemoryAlreadyRegistered;
    must_fail(cu::with_pinned(values, ignore), already, {"256 bytes", "pinned already"});
    must_fail(cu::pin(std::move(values)), already);
  }));
  CHECK(values == all(2));
  std::vector<int> nothing;
  must(cu::with_pinned(nothing, ignore));
  const auto pinned_nothing = must(cu::pin(std::move(nothing)));
  CHECK(pinned_nothing.empty());
}

TEST_CASE("with_pinned waits for a destroyed graph however long that takes",
          "[pin][gpu][no_memcheck][.isolated]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto values = all(0);
  must(cu::with_pinned(values, [&](cu::Span<int> pinned) {
    const auto exec = executable(stream, [&] { return add(stream, 2, pinned); });
    must(cu::launch_host(stream, [] { std::this_thread::sleep_for(11s); }));
    return exec.launch(stream);
  }));
  CHECK(values == all(2));
  CHECK_FALSE(is_pinned(values.data()));
}

TEST_CASE("a graph may live inside a pinned scope, and is an error outside it", "[pin][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto values = all(0);
  must(cu::with_pinned(values, [&](cu::Span<int> pinned) {
    return executable(stream, [&] { return add(stream, 2, pinned); }).launch(stream);
  }));
  CHECK(values == all(2));
  {
    cu::GraphExec escaped;
    const auto outcome = cu::with_pinned(values, [&](cu::Span<int> pinned) {
      escaped = executable(stream, [&] { return add(stream, 1, pinned); });
    });
    must_fail(outcome, cudaErrorIllegalState, {"a graph", "still uses"});
    must(escaped.launch(stream));
    must(stream.synchronize(10s));
    CHECK(values == all(3));
  }
  must(cu::collect());
  CHECK_FALSE(is_pinned(values.data()));
}

TEST_CASE("pinning and unpinning leave a capture intact", "[pin][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto other = must(cu::Stream::create());
  auto counter = must(Ints::zeros(stream, length));
  auto values = all(1);
  const auto exec = executable(stream, [&]() -> cu::Result<void> {
    CULVERT_TRY(cu::with_pinned(values, [&](cu::Span<int> span) { return add(other, 1, span); }));
    return add(stream, 5, counter);
  });
  CHECK(values == all(2));
  must(exec.launch(stream));
  CHECK(must(cu::to_vector(stream, counter)) == all(5));
}

TEST_CASE("a pinned container outlives its buffer until the work is done", "[pin][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto destination = must(Ints::zeros(stream, length));
  const auto witness = std::make_shared<int>();
  Witnessed container{all(6), witness};
  const int* const address = container.data();
  auto pinned = must(cu::pin(std::move(container)));
  CHECK(pinned.data() == address);
  CHECK(is_pinned(address));
  Gate gate{stream};
  must(cu::copy(stream, pinned, destination));
  pinned = {};
  try_to_release();
  CHECK(witness.use_count() == 2);
  gate.open();
  CHECK(must(cu::to_vector(stream, destination)) == all(6));
  must(cu::collect());
  CHECK(witness.use_count() == 1);
  CHECK_FALSE(is_pinned(address));
}

#if defined(__linux__)
namespace {

/// A page of sevens that nobody may write.
class ProtectedPage {
 public:
  explicit ProtectedPage(std::shared_ptr<void> token = {}) : token_(std::move(token)) {
    void* const page =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != MAP_FAILED);
    page_ = {static_cast<int*>(page), [](int* start) { munmap(start, bytes); }};
    std::fill_n(page_.get(), size(), 7);
    REQUIRE(mprotect(page, bytes, PROT_READ) == 0);
  }
  [[nodiscard]] const int* data() const { return page_.get(); }
  [[nodiscard]] std::size_t size() const { return bytes / sizeof(int); }

 private:
  static constexpr std::size_t bytes = 4096;
  std::shared_ptr<void> token_;
  std::shared_ptr<int> page_;
};

}  // namespace

TEST_CASE("read-only memory is pinned for a call, or for as long as a graph needs it",
          "[pin][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto out = must(Ints::zeros(stream, length));
  const ProtectedPage borrowed;
  const auto read = [&](cu::Span<const int> pinned) { return assign(stream, pinned, out); };
  const auto outcome = cu::with_pinned(borrowed, read);
  if (must(cu::Device{0}.attribute(cudaDevAttrHostRegisterReadOnlySupported)) == 0) {
    WARN("this system cannot pin read-only memory");
    return must_fail(outcome, cudaErrorNotSupported, {"read-only"});
  }
  must(outcome);
  CHECK(must(cu::to_vector(stream, out)) == all(7));
  const std::span writable{const_cast<int*>(borrowed.data()), borrowed.size()};
  const auto refused = cu::with_pinned(writable, [](cu::Span<int>) {});
  REQUIRE_FALSE(refused.has_value());
  CHECK(contains(refused.error().message(), "const elements"));

  const auto token = std::make_shared<int>();
  auto page = must(cu::pin_read_only(ProtectedPage{token}));
  auto exec = executable(stream, [&] { return cu::copy(stream, page.subspan(1, length), out); });
  page = {};
  must(cu::collect());
  must(cu::fill(stream, out, 0));
  must(exec.launch(stream));
  CHECK(must(cu::to_vector(stream, out)) == all(7));
  exec = {};
  must(cu::collect());
  CHECK(token.use_count() == 1);
}

TEST_CASE("a constant of the program is pinned where it lies", "[pin][gpu]") {
  require_gpu();
  static constexpr int table[4096] = {3, 1, 4};
  const auto stream = must(cu::Stream::create());
  auto out = must(Ints::zeros(stream, length));
  const auto outcome = cu::with_pinned(table, [&](cu::Span<const int> pinned) {
    CHECK(is_pinned(table));
    return assign(stream, pinned, out);
  });
  if (must(cu::Device{0}.attribute(cudaDevAttrHostRegisterReadOnlySupported)) == 0)
    return must_fail(outcome, cudaErrorNotSupported, {"read-only"});
  must(outcome);
  CHECK(must(cu::read_element(stream, out, 2)) == 4);
}
#endif

#include "support/kernels.hpp"
#include "support/testing.hpp"

#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>

#include <cstdlib>
#include <new>

using namespace testing;

namespace {

thread_local std::size_t allocations = 0;

template <class Body>
std::size_t allocations_in(Body body) {
  const std::size_t before = allocations;
  body();
  return allocations - before;
}

}  // namespace

// NOLINTBEGIN(cppcoreguidelines-no-malloc)
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes != 0 ? bytes : 1);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc{};
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, const std::nothrow_t& /*tag*/) noexcept { std::free(memory); }
// NOLINTEND(cppcoreguidelines-no-malloc)

TEST_CASE("success allocates nothing, though failure does", "[result]") {
  const auto pass_on = [](cudaError_t status) -> cu::Result<int> {
    CULVERT_TRY(cu::check(status));
    return 1;
  };
  CHECK(allocations_in([&] { static_cast<void>(pass_on(cudaSuccess)); }) == 0);
  CHECK(allocations_in([&] { static_cast<void>(pass_on(cudaErrorUnknown)); }) > 0);
}

TEST_CASE("a repeated launch allocates nothing on the heap", "[launch][gpu]") {
  require_gpu();
  const auto home = must(cu::Stream::create());
  const auto other = must(cu::Stream::create());
  const auto lender = must(cu::Stream::create());
  const auto event = must(cu::Event::create());
  const auto config = cu::LaunchConfig{1, 1}.with_shared_memory(16);
  for (const cu::StreamRef& stream :
       {cu::StreamRef{home}, cu::StreamRef{other}, cu::StreamRef{lender.native()},
        cu::StreamRef::per_thread()}) {
    auto count = must(cu::Buffer<int>::zeros(home, 1));
    const auto steps = [&] {
      for (int i = 0; i < 100; ++i) {
        cu::launch(stream, config, add_to, count.size(), 1, count).value();
        event.record(stream).value();
      }
    };
    steps();
    must(cu::collect());
    CAPTURE(stream);
    CHECK(allocations_in(steps) == 0);
    CHECK(must(cu::read_element(stream, count)) == 200);
  }
}

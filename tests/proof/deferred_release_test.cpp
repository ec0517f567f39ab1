// Guarantee 6: deferred releases finish.

#include "proof/scene.hpp"

#include <functional>
#include <future>

using namespace testing;

namespace {

/// Has room for one allocation.
class NarrowResource final : public cu::MemoryResource {
 public:
  NarrowResource(std::shared_ptr<CountingResource> upstream, cu::ReleaseMode mode)
      : upstream_(std::move(upstream)), mode_(mode) {}

  [[nodiscard]] cu::MemoryKind kind() const noexcept override { return upstream_->kind(); }
  [[nodiscard]] cu::ReleaseMode release_mode() const noexcept override { return mode_; }
  cu::Result<void*> allocate(std::size_t bytes, cudaStream_t stream) override {
    if (upstream_->live == 0) return upstream_->allocate(bytes, stream);
    when_full();
    return cu::Error{cudaErrorMemoryAllocation, "NarrowResource::allocate"};
  }
  void deallocate(void* memory, std::size_t bytes, cudaStream_t stream) noexcept override {
    upstream_->deallocate(memory, bytes, stream);
  }

  std::function<void()> when_full = [] {};

 private:
  std::shared_ptr<CountingResource> upstream_;
  cu::ReleaseMode mode_;
};

}  // namespace

TEST_CASE_METHOD(Stage, "collect waits for the work, and finishes every release",
                 "[guarantee6][gpu][gate][threads]") {
  const auto managed = counting(cu::MemoryKind::managed);
  must(cu::collect());
  auto in = filled(7);
  auto blocking = must(cu::ManagedBuffer<int>::zeros(length, managed));
  Gate gate{other};
  must(assign(other, in, blocking));
  in = {};
  blocking = {};
  CHECK(cu::pending_releases() == 2);
  must_fail(cu::collect(10ms), cudaErrorTimeout, {"2 releases"});
  auto collected = std::async(std::launch::async, [] { return cu::collect(); });
  CHECK(collected.wait_for(30ms) == std::future_status::timeout);
  gate.open();
  must(collected.get());
  CHECK(memory->live == 0);
  CHECK(managed->live == 0);
  CHECK(cu::pending_releases() == 0);
}

TEST_CASE_METHOD(Stage, "one collect also finishes what a destroyed graph held",
                 "[guarantee6][gpu]") {
  {
    const auto in = filled(7);
    const auto graph = must(cu::capture(stream, [&] { return assign(stream, in, out); }));
    must(must(graph.instantiate()).launch(other));
  }
  must(cu::collect());
  CHECK(memory->live == 0);
}

TEST_CASE_METHOD(Stage, "blocking releases are made where the caller blocks anyway",
                 "[guarantee6][gpu]") {
  const auto managed = counting(cu::MemoryKind::managed);
  must(cu::ManagedBuffer<int>::zeros(length, managed));
  must(stream.synchronize());
  must(cu::collect(1s));
  CHECK(managed->live == 1);
  must(must(stream.device()).synchronize());
  CHECK(managed->live == 0);
}

TEST_CASE_METHOD(Stage, "what is parked stays bounded without collect", "[guarantee6][gpu]") {
  const auto managed = counting(cu::MemoryKind::managed);
  for (int i = 0; i < 1000; ++i) {
    must(Ints::zeros(raw.get(), length, memory));
    must(cu::ManagedBuffer<int>::uninitialized(1, managed));
    if (i % 50 == 0) must(cu::check(cudaStreamSynchronize(raw.get())));
  }
  CHECK(memory->live < 200);
  CHECK(managed->live < 500);
  must(cu::collect());
}

TEST_CASE_METHOD(Stage, "deferred memory is waited for before out-of-memory is reported",
                 "[guarantee6][gpu][gate]") {
  const auto mode = GENERATE(cu::ReleaseMode::stream_ordered, cu::ReleaseMode::when_idle,
                             cu::ReleaseMode::blocking);
  const auto narrow = std::make_shared<NarrowResource>(memory, mode);
  auto in = must(Ints::from(stream, all(7), narrow));
  Gate gate{other};
  must(assign(other, in, out));
  in = {};
  int refusals = 0;
  narrow->when_full = [&] {
    if (++refusals == 3) gate.open();
  };
  must(Ints::zeros(stream, length, narrow));
  CHECK(refusals >= 3);
  CHECK(result(other) == all(7));
  must(cu::collect());
}

TEST_CASE_METHOD(Stage, "the wait for deferred memory is bounded", "[guarantee6][gpu][gate]") {
  const auto narrow = std::make_shared<NarrowResource>(memory, cu::ReleaseMode::stream_ordered);
  auto in = must(Ints::from(stream, all(7), narrow));
  Gate gate{other};
  must(assign(other, in, out));
  in = {};
  must_fail(Ints::zeros(stream, length, narrow), cudaErrorMemoryAllocation,
            {"asked for 256 bytes", "running work still holds up to"});
  CHECK(cudaGetLastError() == cudaSuccess);
  gate.open();
  CHECK(result(other) == all(7));
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "releases stuck behind an endless kernel hold up no other",
                 "[guarantee6][gpu][gate][no_memcheck]") {
  constexpr int stuck = 10;
  const auto later = watched();
  Gate endless{other};
  for (int i = 0; i < stuck; ++i) must(assign(other, filled(7), out));
  {
    const Gate brief{raw.get()};
    must(Ints::zeros(raw.get(), length, later));
    must(cu::launch_host(raw.get(), [] {}));  // Tells when any raw work on it is over.
    CHECK(later->live == 1);
  }
  must(cu::check(cudaStreamSynchronize(raw.get())));
  SECTION("in collect") { try_to_release(); }
  SECTION("in ordinary calls") {
    for (int i = 0; i < 2 * stuck; ++i) must(Ints::uninitialized(stream, length));
  }
  CHECK(later->live == 0);
  CHECK(memory->live == stuck);
  endless.open();
  CHECK(drains(*memory));
}

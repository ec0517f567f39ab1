// Handles that follow their target, with a library that only remembers where it is bound.

#include "support/counting_resource.hpp"
#include "support/gate.hpp"
#include "support/lifetimes.hpp"
#include "support/replay.hpp"

#include <culvert/graph/replay.hpp>
#include <culvert/interop/detail/math/stream_binding.hpp>
#include <culvert/kernel/enqueue.hpp>

#include <set>

using namespace testing;

namespace {

using cu::detail::Binding;
using Status = cu::Result<void>;

class Follower final : public cu::detail::StreamBinding {
 public:
  Follower(Binding& handle, const cu::Resources& resources, cu::Buffer<std::byte>& workspace)
      : StreamBinding(&handle, resources, Shares::workspace),
        handle_(handle),
        own_{home, workspace.data(), workspace.size()},
        others_(resources.large_workspace()) {}

 private:
  Status bind(const Binding& binding) override {
    handle_ = binding.workspace != nullptr ? binding : Binding{binding.stream, own_.workspace};
    return {};
  }

  cu::Result<Binding> prepare(cu::detail::Operation& operation) override {
    return others_.find(operation, own_);
  }

  Binding& handle_;
  Binding own_;
  cu::detail::Workspaces others_;
};

struct Library {
  static cu::Result<Library> create(const cu::Resources& resources, const cu::StreamRef& setup) {
    Library made;
    CULVERT_ASSIGN(made.workspace, cu::Buffer<std::byte>::uninitialized(setup, 1024));
    made.follower = std::make_unique<Follower>(*made.handle, resources, made.workspace);
    CULVERT_TRY(made.follower->open());
    return made;
  }

  cu::Buffer<std::byte> workspace;
  std::unique_ptr<Binding> handle = std::make_unique<Binding>();
  std::unique_ptr<Follower> follower;
};

struct Calls {
  /// Writes the workspace, so that the simulator finds a race on it, or a use after its release.
  void* call(const cu::Target& target) const {
    const Binding before = *handle;
    void* used = nullptr;
    const auto write = [&](cudaStream_t on, const Binding* given) {
      CHECK(given->stream == on);
      used = given->workspace;
      return cu::check(cudaMemsetAsync(used, 0, 64, given->stream));
    };
    must(cu::enqueue(target, write, handle));
    CHECK(*handle == before);
    return used;
  }

  decltype(counting()) memory = (require_gpu(), counting());
  cu::Resources resources = must(cu::Resources::create({.workspace = {.large_upstream = memory}}));
  const Binding* handle = must(resources.handle<Library>())->handle.get();
  Binding at_home = *handle;
};

}  // namespace

TEST_CASE_METHOD(Calls, "each stream has one workspace, also in a Replay", "[handles][simulated]") {
  const RawStream raw;
  const auto workers = must(resources.fork(2));
  std::set<void*> all;
  for (const cu::StreamRef& stream :
       {resources.stream(), workers[0], workers[1], cu::StreamRef{raw.get()}}) {
    void* const first = call(stream);
    all.insert(first);
    CHECK(call(stream) == first);
    must(cu::Replay{stream, trusting}.run([&](cu::Recorder& r) {
      CHECK(call(r) == first);
      return r.section([&](cudaStream_t on) { CHECK(call(on) == first); });
    }));
  }
  CHECK(*handle == at_home);
  CHECK(all.size() == 4);
  CHECK(all.contains(at_home.workspace));
}

TEST_CASE_METHOD(Calls, "each branch of a graph has a workspace, which goes with the graph",
                 "[handles][simulated]") {
  std::set<void*> all{at_home.workspace};
  const auto body = [&] {
    CHECK(handle->workspace != at_home.workspace);  // For calls that are made outside any scope.
    const auto workers = must(resources.fork(1));
    for (int i = 0; i < 2; ++i) all.insert({call(resources), call(workers[0])});
    const auto scope = must(resources.begin_enqueue());
    CHECK(handle->workspace != at_home.workspace);
    all.insert(handle->workspace);
  };
  {
    const auto first = must(must(cu::capture(resources, body)).instantiate());
    const auto second = must(must(cu::capture(resources, body)).instantiate());
    CHECK(*handle == at_home);
    CHECK(all.size() == 5);
    CHECK(memory->live == 4);
    const auto other = must(cu::Stream::create());
    must(first.launch(resources));
    must(second.launch(other));
  }
  must(cu::collect());
  CHECK(memory->live == 0);
}

TEST_CASE_METHOD(Calls, "a handle keeps few workspaces, and they outlast their work",
                 "[handles][simulated]") {
  for (int i = 0; i < 40; ++i) call(must(cu::Stream::create()));
  must(cu::collect());
  CHECK(memory->live == 16);

  const auto other = must(cu::Stream::create());
  Gate gate{other};
  call(other);
  resources = {};
  must_fail(cu::collect(1ms), cudaErrorTimeout);
  CHECK(memory->live != 0);
  gate.open();
  must(cu::collect());
  CHECK(memory->live == 0);
}

TEST_CASE("a pure call that ruins its capture runs on the stream", "[replay][simulated]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto x = must(Ints::zeros(stream, 1));
  const auto set_and_wait = [](cudaStream_t on, int* to) -> Status {
    CULVERT_TRY(cu::check(cudaMemsetAsync(to, 1, sizeof(int), on)));
    return cu::check(cudaStreamSynchronize(on));
  };
  cu::Replay replay{stream, trusting};
  for (int round = 0; round < 4; ++round) {
    must(replay.run([&](cu::Recorder& r) {
      must(cu::fill(r, x, 0));
      return cu::enqueue(r, cu::pure(set_and_wait), x);
    }));
    CHECK(must(cu::read_element(stream, x)) == 0x01010101);
  }
  CHECK(replay.counters().direct_as_new == 1);
  CHECK(replay.counters().direct_as_uncapturable == 3);
}

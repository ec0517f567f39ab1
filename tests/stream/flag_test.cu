#include "support/gate.hpp"
#include "support/lifetimes.hpp"
#include "support/opener.hpp"

#include <culvert/kernel/attributes.hpp>
#include <culvert/stream/launch_host.hpp>
#include <culvert/stream/value.hpp>

#include <set>
#include <vector>

using namespace testing;

namespace {

__global__ void add_one(cu::FlagView from, cu::FlagView64 to) { to.store(from.load() + 1); }
__global__ void set_through_pointer(volatile std::uint32_t* word) { *word = 11; }

/// Whether a new flag, of many, gets `address`.
bool is_handed_out(const void* address) {
  try_to_release();
  std::vector<cu::Flag> flags;
  while (flags.size() < 3000) {
    flags.push_back(must(cu::Flag::create()));
    if (flags.back().data() == address) return true;
  }
  return false;
}

}  // namespace

TEST_CASE("an empty flag gives errors", "[flag]") {
  const cu::Flag flag;
  must_fail(flag.load(), cudaErrorInvalidResourceHandle, {"flag is empty"});
  must_fail(flag.store(1), cudaErrorInvalidResourceHandle);
  must_fail(flag.wait(1, 1s), cudaErrorInvalidResourceHandle);
  CHECK(to_string(flag) == "Flag(empty)");
}

TEST_CASE("the host's wait for a flag times out with both numbers", "[flag][gpu]") {
  require_gpu();
  const auto flag = must(cu::Flag::create(3));
  must_fail(flag.wait(4, 1ms), cudaErrorTimeout, {"holds 3", "waiting for 4"});
  must(flag.share().store(4));
  must(flag.wait(4, 0ms));
}

TEST_CASE("a value passes from the host through a stream, kernels and a callback", "[flag][gpu]") {
  require_gpu();
  must(cu::preload(add_one));
  must(cu::preload(set_through_pointer));
  const auto stream = must(cu::Stream::create());
  const auto in = must(cu::Flag::create());
  const auto out = must(cu::Flag64::create());
  const auto last = must(cu::Flag64::create());
  Opener opener{in, 41};
  must(cu::wait_value(stream, in, 1));
  must(cu::launch(stream, {1, 1}, add_one, in, out));
  must(cu::launch(stream, {1, 1}, set_through_pointer, in));
  must(cu::launch_host(stream, [from = out.share(), to = last.share()]() -> cu::Result<void> {
    CULVERT_ASSIGN(const auto value, from.load());
    return to.store(value + 1);
  }));
  opener.open();
  must(last.wait(43, 10s, cu::Comparison::equal));
  must(stream.synchronize(10s));
  CHECK(must(in.load()) == 11);
}

TEST_CASE("a device lambda takes a flag", "[flag][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto flag = must(cu::Flag::create());
  must(cu::launch(stream, {1, 1}, [] __device__(cu::FlagView word) { word.store(6); }, flag));
  must(stream.synchronize(10s));
  CHECK(must(flag.load()) == 6);
}

TEST_CASE("flags come and go while a kernel runs, each with a word of its own",
          "[flag][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const Gate gate{stream};
  std::vector<cu::Flag> flags;
  for (std::uint32_t i = 0; i < 3000; ++i) flags.push_back(must(cu::Flag::create(i)));
  for (std::uint32_t i = 0; i < 3000; ++i) REQUIRE(must(flags[i].load()) == i);
  flags.clear();
  std::set<const void*> words;
  for (int i = 0; i < 5000; ++i) words.insert(must(cu::Flag::create()).data());
  CHECK(words.size() < 100);
  CHECK_FALSE(must(stream.is_complete()));
}

TEST_CASE("a flag's word is not reused while queued work names it", "[flag][gpu][gate]") {
  require_gpu();
  must(cu::preload(set_through_pointer));
  const auto stream = must(cu::Stream::create());
  for (const bool by_kernel : {false, true}) {
    auto flag = must(cu::Flag::create());
    const void* const address = flag.data();
    Gate gate{stream};
    must(by_kernel ? cu::launch(stream, {1, 1}, set_through_pointer, flag)
                   : cu::write_value(stream, flag, 1));
    flag = {};
    CHECK_FALSE(is_handed_out(address));
    gate.open();
    must(stream.synchronize(10s));
    CHECK(is_handed_out(address));
  }
}

TEST_CASE("a flag made and destroyed in a capture lasts as long as the graph", "[flag][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  std::uint32_t* word = nullptr;
  {
    const auto exec = executable(stream, [&]() -> cu::Result<void> {
      CULVERT_ASSIGN(const auto flag, cu::Flag::create());
      word = flag.data();
      return cu::write_value(stream, flag, 8);
    });
    CHECK_FALSE(is_handed_out(word));
    must(exec.launch(stream));
    must(stream.synchronize(10s));
    CHECK(cu::FlagView{word}.load() == 8);
  }
  CHECK(eventually([&] { return is_handed_out(word); }));
}

// Guarantee 3: Enqueue covers work that Culvert cannot see.

#include "proof/scene.hpp"

#include <culvert/kernel/module.hpp>

#include <optional>

using namespace testing;

namespace {

void raw_copy(const cu::Enqueue& scope, const Ints& from, Ints& to) {
  must(cu::check(
      cudaMemcpyAsync(to.data(), from.data(), to.size_bytes(), cudaMemcpyDefault, scope.native())));
}

}  // namespace

TEST_CASE_METHOD(Stage, "what an Enqueue admits outlives the raw work in it",
                 "[guarantee3][gpu][gate]") {
  const auto user = each_other_stream();
  auto in = filled(7);
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> object = token;
  Gate gate;
  {
    auto scope = must(cu::Enqueue::begin(user, {cu::reads(in)}));
    must(scope.admit(cu::writes(out)));
    must(scope.keep(std::move(token)));
    gate.hold(scope.native());  // After the admission, so that only the scope's end is behind it.
    raw_copy(scope, in, out);
    in = {};
  }
  CHECK(held() == 1);
  CHECK_FALSE(object.expired());
  gate.open();
  CHECK(result(user) == all(7));
  CHECK(drains(*memory));
  CHECK(eventually([&] { return object.expired(); }));
}

TEST_CASE_METHOD(Stage, "an Enqueue waits for the allocation of what it admits",
                 "[guarantee3][gpu][gate]") {
  const auto seven = filled(7);
  Gate gate{stream};
  const auto in = must(Ints::from(stream, seven));
  raw_copy(must(cu::Enqueue::begin(other, {cu::reads(in), cu::writes(out)})), in, out);
  CHECK(is_held_up(other));
  gate.open();
  CHECK(result(other) == all(7));
}

TEST_CASE_METHOD(Stage, "an Enqueue waits for conflicting ones on other streams, and no others",
                 "[guarantee3][gpu][gate]") {
  const bool first_writes = GENERATE(false, true);
  const bool second_writes = GENERATE(false, true);
  const auto second = each_other_stream();
  CAPTURE(first_writes, second_writes, second);
  auto shared = filled(1);
  auto first_own = filled(2);
  auto second_own = filled(3);
  const auto touch = [&](const cu::StreamRef& on, bool writing, Ints& own) {
    const auto scope = must(cu::Enqueue::begin(
        on, {writing ? cu::writes(shared) : cu::reads(shared), cu::writes(own)}));
    writing ? raw_copy(scope, own, shared) : raw_copy(scope, shared, own);
  };
  Gate gate{stream};
  touch(stream, first_writes, first_own);
  touch(second, second_writes, second_own);
  if (first_writes || second_writes) {
    CHECK(is_held_up(second));
  } else {
    must(second.synchronize());
  }
  gate.open();
  must(second.synchronize());
  const int between = first_writes ? 2 : 1;
  CHECK(must(cu::to_vector(stream, first_own)) == all(between));
  CHECK(must(cu::to_vector(stream, shared)) == all(second_writes ? 3 : between));
  CHECK(must(cu::to_vector(stream, second_own)) == all(second_writes ? 3 : between));
}

TEST_CASE_METHOD(Stage, "an Enqueue waits for all writers that were open together",
                 "[guarantee3][gpu][gate]") {
  auto shared = filled(1);
  Gate gate{stream};
  auto slow = must(cu::Enqueue::begin(stream, {cu::writes(must(shared.subspan(0, 1)))}));
  auto quick = must(cu::Enqueue::begin(other, {cu::writes(must(shared.subspan(1)))}));
  must(slow.end());
  must(quick.end());
  must(cu::Enqueue::begin(raw.get(), {cu::reads(shared)}));
  CHECK(is_held_up(raw.get()));
}

TEST_CASE_METHOD(Stage, "an Enqueue refuses an empty owner", "[guarantee3][gpu]") {
  must_fail(cu::Enqueue::begin(stream, {cu::keeps(cu::GraphExec{})}),
            cudaErrorInvalidResourceHandle);
  must_fail(cu::Enqueue::begin(stream, {cu::keeps(cu::Module{})}), cudaErrorInvalidResourceHandle);
}

TEST_CASE_METHOD(Stage, "what an Enqueue admits in a capture lives as long as the graph",
                 "[guarantee3][gpu]") {
  auto in = filled(7);
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> object = token;
  const auto body = [&] {
    auto scope = must(cu::Enqueue::begin(stream, {cu::reads(in), cu::writes(out)}));
    must(scope.keep(std::move(token)));
    raw_copy(scope, in, out);
  };
  cu::GraphExec exec;
  SECTION("Culvert's capture") { exec = executable(stream, body); }
  SECTION("someone else's") {
    RawCapture capture{stream.native()};
    body();
    exec = must(cu::GraphExec::adopt(capture.instantiate()));
  }
  in = {};
  REQUIRE(held() == 1);
  CHECK_FALSE(object.expired());
  must(exec.launch(stream));
  CHECK(result(stream) == all(7));
  exec = {};
  CHECK(drains(*memory));
  CHECK(eventually([&] { return object.expired(); }));
}

TEST_CASE_METHOD(Stage, "an Enqueue covers a raw launch of an executable",
                 "[guarantee3][gpu][gate]") {
  auto in = filled(7);
  auto exec = executable(stream, [&] { return assign(stream, in, out); });
  Gate gate{other};
  {
    const auto scope = must(cu::Enqueue::begin(other, {cu::keeps(exec)}));
    must(cu::check(cudaGraphLaunch(exec.native(), scope.native())));
  }
  in = {};
  exec = {};
  CHECK(held() == 1);
  gate.open();
  CHECK(result(other) == all(7));
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "a capture cannot end under an Enqueue", "[guarantee3][gpu]") {
  const auto in = filled(7);
  std::optional<cu::Capture> capture{must(cu::Capture::begin(stream))};
  auto scope = must(cu::Enqueue::begin(stream, {cu::reads(in), cu::writes(out)}));
  SECTION("end is refused") {
    must_fail(capture->end(), cudaErrorIllegalState, {"Enqueue", "still open"});
    raw_copy(scope, in, out);
    must(scope.end());
    must(must(must(capture->end()).instantiate()).launch(stream));
    CHECK(result(stream) == all(7));
  }
  SECTION("its destruction waits for the Enqueue, whose work does not run") {
    capture.reset();
    raw_copy(scope, in, out);
    must(scope.end());
    CHECK(result(stream) == all(0));
  }
}

TEST_CASE_METHOD(Stage, "a capture cannot begin under an Enqueue", "[guarantee3][gpu]") {
  const auto target = owned_then_borrowed();
  auto scope = must(cu::Enqueue::begin(target));
  must_fail(cu::Capture::begin(target), cudaErrorIllegalState, {"Enqueue"});
  must(scope.end());
  must(must(cu::Capture::begin(target)).end());
}

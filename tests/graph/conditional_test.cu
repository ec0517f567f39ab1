#include "support/lifetimes.hpp"

#include <culvert/graph/conditional.hpp>
#include <culvert/stream/enqueue.hpp>

#include <optional>
#include <stdexcept>

using namespace testing;

namespace {

__global__ void set_if_below(cu::Condition condition, const int* value, int limit) {
  condition.set(*value < limit);
}

struct Scene {
  cu::Stream stream = (require_gpu(), must(cu::Stream::create()));
  Ints x = must(Ints::zeros(stream, length));
  Ints y = must(Ints::zeros(stream, length));

  static cu::Result<void> decide(const cu::Target& target, cu::Condition condition,
                                 const Ints& value, int limit) {
    return cu::launch(target, {1, 1}, set_if_below, condition, value, limit);
  }
  auto adding(int value) {
    return [this, value](const cu::StreamRef& body) { return add(body, value, x); };
  }
  template <class Body>
  cu::Result<void> always(const cu::Target& target, Body body) {
    return cu::capture_if(target, must(cu::Condition::create(target, {.initial = true})), body);
  }
  [[nodiscard]] std::vector<int> run(const cu::GraphExec& exec) const {
    must(exec.launch(stream));
    must(stream.synchronize(10s));
    return must(cu::to_vector(stream, x));
  }
  void require_capturable() {
    require_usable(stream);
    CHECK(run(executable(stream, [&] { return always(stream, adding(1)); })) == all(1));
  }
};

}  // namespace

TEST_CASE_METHOD(Scene, "an if node decides on the GPU at each launch", "[conditional][gpu]") {
  const auto exec = executable(stream, [&] {
    const auto small = must(cu::Condition::create(stream));
    must(decide(stream, small, x, 15));
    must(cu::capture_if(stream, small, adding(10)));
    return add(stream, 1, x);
  });
  CHECK(run(exec) == all(11));
  CHECK(run(exec) == all(22));
  CHECK(run(exec) == all(23));
}

TEST_CASE_METHOD(Scene, "an if-else node runs one of its bodies", "[conditional][gpu]") {
  const auto exec = executable(stream, [&] {
    const auto small = must(cu::Condition::create(stream));
    must(decide(stream, small, x, 1));
    return cu::capture_if_else(stream, small, adding(1), adding(100));
  });
  CHECK(run(exec) == all(1));
  CHECK(run(exec) == all(101));
}

TEST_CASE_METHOD(Scene, "a while node loops without the host, from its initial flag each launch",
                 "[conditional][gpu]") {
  const auto exec = executable(stream, [&] {
    const auto again = must(cu::Condition::create(stream, {.initial = true}));
    return cu::capture_while(stream, again, [&](const cu::StreamRef& body) {
      must(add(body, 3, x));
      return decide(body, again, x, 100);
    });
  });
  CHECK(run(exec) == all(102));
  CHECK(run(exec) == all(105));
}

TEST_CASE_METHOD(Scene, "a while node whose flag is clear never runs", "[conditional][gpu]") {
  const auto exec = executable(stream, [&] {
    const auto never = must(cu::Condition::create(stream));
    return cu::capture_while(stream, never, [&](const cu::StreamRef& body) {
      must(add(body, 1, x));
      return decide(body, never, x, 0);
    });
  });
  CHECK(run(exec) == all(0));
}

TEST_CASE_METHOD(Scene, "conditional nodes nest", "[conditional][gpu]") {
  const auto exec = executable(stream, [&] {
    const auto again = must(cu::Condition::create(stream, {.initial = true}));
    return cu::capture_while(stream, again, [&](const cu::StreamRef& body) {
      const auto early = must(cu::Condition::create(body));
      must(decide(body, early, y, 3));
      must(cu::capture_if_else(body, early, adding(1), adding(100)));
      must(add(body, 1, y));
      return decide(body, again, y, 5);
    });
  });
  CHECK(run(exec) == all(203));
}

TEST_CASE_METHOD(Scene, "a body forks and joins", "[conditional][gpu]") {
  const auto side = must(cu::Stream::create());
  const auto exec = executable(stream, [&] {
    return always(stream, [&](const cu::StreamRef& body) {
      must(side.wait(body));
      must(cu::fill(side, y, 7));
      must(body.wait(side));
      return cu::copy(body, y, x);
    });
  });
  CHECK(run(exec) == all(7));
}

TEST_CASE_METHOD(Scene, "a graph with a conditional node lists it, and says why it has no clone",
                 "[conditional][gpu]") {
  const auto graph = must(cu::capture(stream, [&] { return always(stream, adding(1)); }));
  CHECK(must(graph.nodes()).at(0).type == cudaGraphNodeTypeConditional);
  must_fail(graph.clone(), cudaErrorNotSupported, {"conditional"});
}

TEST_CASE_METHOD(Scene, "a condition needs a capture, and serves one node", "[conditional][gpu]") {
  must_fail(cu::Condition::create(stream), cudaErrorIllegalState, {"not being captured"});
  const auto twice = [&] {
    const auto condition = must(cu::Condition::create(stream, {.initial = true}));
    must(cu::capture_if(stream, condition, adding(1)));
    return cu::capture_if(stream, condition, adding(1));
  };
  must_fail(cu::capture(stream, twice), cudaErrorInvalidValue, {"one node"});
  require_capturable();
}

TEST_CASE_METHOD(Scene, "a body that fails fails the whole capture, even if that is ignored",
                 "[conditional][gpu]") {
  auto scope = must(cu::Capture::begin(stream));
  SECTION("an ignored enqueue") {
    CHECK_FALSE(always(stream, [&](const cu::StreamRef& body) {
      static_cast<void>(cu::launch(body, {1, 2048}, do_nothing));
    }));
    must_fail(scope.end(), cudaErrorInvalidValue, {"2048"});
  }
  SECTION("a returned error") {
    CHECK_FALSE(always(stream, [](const cu::StreamRef&) -> cu::Result<void> {
      return cu::Error{cudaErrorInvalidValue, "my step"};
    }));
    must_fail(scope.end(), cudaErrorInvalidValue, {"my step"});
  }
  SECTION("an exception") {
    const auto throwing = [](const cu::StreamRef&) { throw std::runtime_error{"thrown"}; };
    CHECK_THROWS_AS(always(stream, throwing), std::runtime_error);
    must_fail(scope.end(), cudaErrorUnknown, {"exception"});
  }
  require_capturable();
}

TEST_CASE_METHOD(Scene, "a refused call in a body leaves it valid", "[conditional][gpu]") {
  const auto exec = executable(stream, [&] {
    return always(stream, [&](const cu::StreamRef& body) {
      must_fail(body.synchronize(), cudaErrorStreamCaptureUnsupported);
      return add(body, 1, x);
    });
  });
  CHECK(run(exec) == all(1));
}

TEST_CASE_METHOD(Scene, "a capture cannot end while one of its bodies is open",
                 "[conditional][gpu][.isolated]") {
  std::optional<cu::Capture> scope{must(cu::Capture::begin(stream))};
  SECTION("from inside the body") {
    must(always(stream, [&](const cu::StreamRef& body) {
      must_fail(scope->end(), cudaErrorIllegalState);
      return add(body, 1, x);
    }));
    CHECK(run(must(must(scope->end()).instantiate())) == all(1));
  }
  SECTION("under an Enqueue that outlives the body") {
    std::optional<cu::Enqueue> escaped;
    CHECK_FALSE(always(stream, [&](const cu::StreamRef& body) {
      escaped.emplace(must(cu::Enqueue::begin(body)));
    }));
    scope.reset();
    escaped.reset();
    must(cu::collect(10s));
    require_capturable();
  }
}

TEST_CASE_METHOD(Scene, "the process survives a raw call that invalidates a body",
                 "[conditional][gpu][.isolated]") {
  const auto ruin = [&](const cu::StreamRef& body) {
    must(add(body, 1, x));
    return cu::check(cudaStreamSynchronize(body.native()), "my wait");
  };
  must_fail(cu::capture(stream, [&] { return always(stream, ruin); }),
            cudaErrorStreamCaptureUnsupported, {"my wait"});
  require_capturable();
}

TEST_CASE_METHOD(Scene, "the process survives a raw call that invalidates a body and its capture",
                 "[conditional][gpu][.isolated][no_memcheck]") {
  const auto ruin = [&](const cu::StreamRef& body) {
    must(add(body, 1, x));
    return cu::check(cudaDeviceSynchronize(), "my wait");
  };
  must_fail(cu::capture(stream, [&] { return always(stream, ruin); }),
            cudaErrorStreamCaptureUnsupported, {"my wait"});
  require_capturable();
}

TEST_CASE_METHOD(Scene,
                 "the process survives a raw call in a body that invalidates the outer capture",
                 "[conditional][gpu][.isolated]") {
  const auto ruin = [&](const cu::StreamRef& body) {
    must(add(body, 1, x));
    return cu::check(cudaStreamSynchronize(stream.native()), "my wait");
  };
  must_fail(cu::capture(stream, [&] { return always(stream, ruin); }),
            cudaErrorStreamCaptureUnsupported, {"my wait"});
  require_capturable();
}

TEST_CASE_METHOD(Scene, "the process survives an unjoined fork in a body",
                 "[conditional][gpu][.isolated]") {
  const auto side = must(cu::Stream::create());
  const auto fork = [&](const cu::StreamRef& body) {
    must(side.wait(body));
    return add(side, 1, x);
  };
  must_fail(cu::capture(stream, [&] { return always(stream, fork); }),
            cudaErrorStreamCaptureUnjoined, {"unjoined fork"});
  require_usable(side);
  require_capturable();
}

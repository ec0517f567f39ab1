#include "fixtures.hpp"
#include "support/gate.hpp"
#include "support/kernels.hpp"
#include "support/testing.hpp"

#include <culvert/graph/capture.hpp>
#include <culvert/kernel/launch_array.hpp>
#include <culvert/kernel/module.hpp>
#include <culvert/kernel/occupancy.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>
#include <culvert/stream/enqueue.hpp>

using namespace testing;

namespace {

struct Pair {
  int first;
  int second;
};

template <class Signature = cu::Untyped>
cu::Result<cu::Function<Signature>> sample(std::string_view name) {
  return must(cu::Module::load_file(sample_path("cubin"))).function<Signature>(name);
}

// A stream, and one integer on it.
struct Bench {
  cu::Stream stream = (require_gpu(), must(cu::Stream::create()));
  cu::Buffer<int> out = must(cu::Buffer<int>::zeros(stream, 1));

  [[nodiscard]] int result() const { return must(cu::read_element(stream, out)); }
};

}  // namespace

TEST_CASE("an empty function describes itself and gives errors", "[function]") {
  const cu::Function<void(int)> empty;
  CHECK(cu::to_string(empty) == "Function(empty)");
  CHECK(empty.native() == nullptr);
  must_fail(empty.as<void(float)>(), cudaErrorInvalidResourceHandle, {"function is empty"});
  must_fail(cu::best_block_size(empty), cudaErrorInvalidResourceHandle, {"function is empty"});
}

TEST_CASE_METHOD(Bench, "a typed function outlives its module's owner, and converts its arguments",
                 "[function][gpu]") {
  const auto saxpy = must(sample<void(int, float, const float*, float*)>("saxpy"));
  must(cu::collect());
  const auto x = must(cu::Buffer<float>::from(stream, {1, 2, 3}));
  auto y = must(cu::Buffer<float>::from(stream, {10, 20, 30}));
  must(cu::launch(stream, {1, 32}, saxpy.share(), x.size(), 2, x, y));
  CHECK(must(cu::to_vector(stream, y)) == std::vector<float>{12, 24, 36});
  must_fail(cu::launch(stream, {1, 32}, saxpy, 1LL << 40, 2, x, y), cudaErrorInvalidValue,
            {"saxpy(", "argument 1"});
  must_fail(cu::launch(stream, {1, 32}, cu::Function<void()>{}), cudaErrorInvalidResourceHandle);

  must(cu::launch(stream, {1, 1}, must(sample<void(Pair, int*)>("add_pair")), Pair{3, 4}, out));
  CHECK(result() == 7);
}

TEST_CASE("a wrong signature is refused at the lookup", "[function][gpu]") {
  require_gpu();
  must_fail(sample<void(int*)>("store"), cudaErrorInvalidValue,
            {"`store`", "has 2 parameters", "signature has 1"});
  must_fail(sample<void(int*, long long)>("store"), cudaErrorInvalidValue,
            {"parameter 2", "8 bytes", "4 bytes"});
  const auto saxpy = must(sample("saxpy"));
  CHECK(saxpy.parameter_count() == 4);
  must(saxpy.as<void(int, float, float*, float* __restrict)>());
  must_fail(saxpy.as<void(float, int, const float*, float*)>(), cudaErrorInvalidValue,
            {"parameter 1", "`float`", "`int`"});
  must_fail(saxpy.as<void(int, float, const float*, const float*)>(), cudaErrorInvalidValue,
            {"parameter 4"});
  must_fail(sample<void(int2, int*)>("add_pair"), cudaErrorInvalidValue, {"`int2`", "`Pair`"});
  must_fail(cu::Function<void(int, int, float*)>::from(set_all), cudaErrorInvalidValue,
            {"set_all", "parameter 3"});
}

TEST_CASE_METHOD(Bench, "a __global__ function becomes a typed or an untyped function",
                 "[function][gpu]") {
  const cu::Function<void(int, int, int*)> typed = must(cu::make_function(set_all));
  must(cu::launch(stream, {1, 1}, typed, 1, 5, out));
  must(cu::launch(stream, {1, 1}, must(cu::Function<>::from(add_to)), 1, 2, out));
  CHECK(result() == 7);
  CHECK(typed.name() == "testing::set_all(int, int, int*)");
}

TEST_CASE_METHOD(Bench, "an untyped function checks its arguments at the launch",
                 "[function][gpu]") {
  const auto store = must(sample("store"));
  const auto typed_by_name = must(cu::make_function(set_all)).untyped();
  must(cu::launch(stream, {1, 1}, store, out, 3));
  must_fail(cu::launch(stream, {1, 1}, store, out), cudaErrorInvalidValue,
            {"launch of `store`", "2 parameters", "given 1"});
  must_fail(cu::launch(stream, {1, 1}, store, out, 4.0), cudaErrorInvalidValue,
            {"argument 2", "8 bytes", "4 bytes"});
  must_fail(cu::launch(stream, {1, 1}, typed_by_name, 1, 4.0F, out), cudaErrorInvalidValue,
            {"argument 2", "`float`", "`int`"});
  must_fail(cu::launch(stream, {1, 1}, typed_by_name, 1, 4, std::as_const(out)),
            cudaErrorInvalidValue, {"argument 3"});
  CHECK(result() == 3);

  const auto ignoring = [&] { static_cast<void>(cu::launch(stream, {1, 1}, store, out)); };
  must_fail(cu::capture(stream, ignoring), cudaErrorInvalidValue, {"given 1"});
}

TEST_CASE_METHOD(Bench, "an array of addresses launches, if it has the right count",
                 "[function][gpu]") {
  const auto store = must(sample("store"));
  int* address = out.data();
  int value = 6;
  int count = 1;
  void* array[] = {static_cast<void*>(&address), &value};
  must(cu::launch_array(stream, {1, 1}, store, array, {cu::writes(out)}));
  must(cu::launch_array(stream, {1, 1}, add_to,
                        std::vector<void*>{&count, &value, static_cast<void*>(&address)}));
  must_fail(cu::launch_array(stream, {1, 1}, add_to, array), cudaErrorInvalidValue,
            {"add_to", "3 parameters", "given 2"});
  array[1] = nullptr;
  must_fail(cu::launch_array(stream, {1, 1}, store, array), cudaErrorInvalidValue,
            {"argument 2 is null"});
  CHECK(result() == 12);
}

TEST_CASE_METHOD(Bench, "a bound function runs on its own stream unless it is given another",
                 "[function][gpu][gate][no_memcheck]") {
  const auto own = must(cu::Stream::create());
  const auto store = must(sample<void(int*, int)>("store")).bind(own);
  CHECK(store.share().stream() == own);
  must_fail(cu::launch({1, 2048}, store, out, 1), cudaErrorInvalidValue,
            {"2048", "function_test.cpp"});

  Gate gate{own};
  must(cu::launch({1, 1}, store, cu::concurrent(out), 1));  // Only the gate orders it.
  must(cu::launch(stream, {1, 1}, store, out, 2));
  CHECK(result() == 2);
  auto scope = must(cu::Enqueue::begin(stream, {cu::keeps(store)}));
  must(cu::launch(scope, {1, 1}, store, out, 3));
  must(scope.end());
  CHECK(result() == 3);
  gate.open();
  must(own.synchronize());
  CHECK(result() == 1);
}

TEST_CASE_METHOD(Bench, "each way to launch a function can be cooperative", "[function][gpu]") {
  const auto count = must(sample<void(unsigned*, unsigned*)>("count_blocks")).bind(stream);
  const cu::LaunchConfig config = must(cu::cooperative_config(count));
  const auto other = must(cu::Stream::create());
  const auto check_form = [&](const cu::Stream& on, auto launch) {
    auto arrivals = must(cu::Buffer<unsigned>::zeros(on, 1));
    auto seen = must(cu::Buffer<unsigned>::zeros(on, 1));
    must(launch(arrivals, seen));
    CHECK(must(cu::read_element(on, seen)) == config.grid().x);
  };
  check_form(stream, [&](auto& a, auto& b) { return cu::launch(config, count, a, b); });
  check_form(other,
             [&](auto& a, auto& b) { return cu::launch(other, config, count.untyped(), a, b); });
  check_form(other, [&](auto& a, auto& b) {
    return cu::launch(must(cu::Enqueue::begin(other)), config, count, a, b);
  });
  check_form(other, [&](auto& a, auto& b) {
    unsigned* addresses[] = {a.data(), b.data()};
    void* array[] = {static_cast<void*>(&addresses[0]), static_cast<void*>(&addresses[1])};
    return cu::launch_array(other, config, count, array);
  });
}

TEST_CASE("a function refuses a stream of another device", "[function][gpu][multi_gpu]") {
  require_gpu();
  if (must(cu::Device::count()) < 2) SKIP("needs two GPUs");
  const auto function = must(cu::make_function(do_nothing, cu::Device{0}));
  const auto stream = must(cu::Stream::create({.device = cu::Device{1}}));
  must_fail(cu::launch(stream, {1, 1}, function), cudaErrorInvalidDevice, {"device 0", "device 1"});
}

#include "support/counting_resource.hpp"
#include "support/gate.hpp"
#include "support/kernels.hpp"

#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>

#include <cuda_fp16.h>
#include <thrust/iterator/counting_iterator.h>

#include <array>
#include <cuda/std/span>

using namespace testing;

namespace {

using Ints = std::vector<int>;

template <class T>
__global__ void store(T value, T* out) {
  *out = value;
}

/// What a kernel whose parameter is a `T` receives for `argument`.
template <class T, class Arg>
cu::Result<T> received(Arg&& argument) {
  const cu::StreamRef stream = cu::StreamRef::per_thread();
  CULVERT_ASSIGN(auto out, cu::Buffer<T>::zeros(stream, 1));
  CULVERT_TRY(cu::launch(stream, {1, 1}, store<T>, argument, out));
  return cu::read_element(stream, out);
}

enum Unscoped { three_hundred = 300 };
enum class Mode : unsigned char { slow, fast };

struct alignas(32) Wide {
  char tag;
  double values[40];
};

__global__ void restricted(const int* __restrict__ in, int* __restrict__ const out,
                           const __grid_constant__ int offset) {
  out[threadIdx.x] = in[threadIdx.x] + offset;
}

template <class In, class Out>
__global__ void reverse(In in, Out out) {
  for (std::size_t i = 0; i < in.size(); ++i) out[out.size() - 1 - i] = in[i];
}

__global__ void untyped(const void* in, void* out) {
  *static_cast<int*>(out) = *static_cast<const int*>(in);
}

template <class Iterator>
__global__ void drain(Iterator first, int* out) {
  out[threadIdx.x] = first[threadIdx.x];
}

template <class... Values>
__global__ void list_all(int* out, Values... values) {
  ((*out++ = static_cast<int>(values)), ...);
}

template <std::size_t... Index>
cu::Result<void> launch_many(const cu::Stream& stream, cu::Buffer<int>& out,
                             std::index_sequence<Index...>) {
  return cu::launch(stream, {1, 1}, list_all<std::conditional_t<Index % 2 == 0, char, double>...>,
                    out, Index...);
}

struct AddTo {
  int amount;
  __device__ void operator()(short times, int* out) const { out[threadIdx.x] += amount * times; }
};
struct AddSize {
  template <class Out>
  __device__ void operator()(Out out) const {
    out[threadIdx.x] += static_cast<int>(out.size());
  }
};
struct Negate {
  template <class T>
  __device__ void operator()(T* out) const {
    out[threadIdx.x] = -out[threadIdx.x];
  }
};

struct Pair {
  cu::Buffer<int> in;
  cu::Buffer<int> out;
};
struct PairView {
  const int* in;
  int* out;
};
__global__ void copy_pair(PairView pair) { *pair.out = *pair.in; }

struct Meters {
  long long value;
};

}  // namespace

template <>
struct culvert::KernelArgument<Pair> {
  static PairView lower(Pair& pair) { return {pair.in.data(), pair.out.data()}; }
  static std::array<Use, 2> uses(Pair& pair) { return {reads(pair.in), writes(pair.out)}; }
};
template <>
struct culvert::KernelArgument<Meters> {
  static long long lower(const Meters& length) { return length.value; }
};

TEST_CASE("each argument is converted to its parameter's type", "[arguments][gpu]") {
  require_gpu();
  CHECK(must(received<float>(0.5)) == 0.5F);
  CHECK(must(received<double>(3)) == 3.0);
  CHECK(must(received<int>(std::size_t{INT32_MAX})) == INT32_MAX);
  CHECK(must(received<long long>(short{-2})) == -2);
  CHECK(must(received<int>(three_hundred)) == 300);
  CHECK(must(received<bool>(true)));
  CHECK(must(received<Mode>(Mode::fast)) == Mode::fast);
  CHECK(must(received<const float*>(nullptr)) == nullptr);
  CHECK(must(received<dim3>(7U)).x == 7);
  CHECK(__half2float(must(received<__half>(1.5))) == 1.5F);
  CHECK(__high2float(must(received<__half2>(__floats2half2_rn(1, 2)))) == 2.0F);
  CHECK(must(received<std::array<int, 2>>(std::array{4, 5}))[1] == 5);
  Wide wide{'w', {}};
  wide.values[39] = 2.5;
  CHECK(must(received<Wide>(wide)).values[39] == 2.5);
}

TEST_CASE("a number that does not fit its parameter is an error", "[arguments][gpu]") {
  require_gpu();
  const auto invalid = cudaErrorInvalidValue;
  must_fail(received<int>(std::size_t{1} << 31), invalid,
            {"store<int>", "argument 1 is 2147483648", "-2147483648 to 2147483647"});
  must_fail(received<std::size_t>(-1), invalid, {"argument 1 is -1"});
  must_fail(received<unsigned char>(three_hundred), invalid, {"300", "0 to 255"});
  must_fail(received<float>(1e300), invalid, {"1e+300"});
  must_fail(cu::launch(cu::StreamRef::per_thread(), {1, 1}, set_all, 1LL << 40, 1LL << 41, nullptr),
            invalid, {"argument 1 "});
}

TEST_CASE("buffers and spans pass as pointers and as spans", "[arguments][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto in = must(cu::Buffer<int>::from(stream, {1, 2, 3}));
  auto out = must(cu::Buffer<int>::zeros(stream, 3));
  const auto now = [&] { return must(cu::to_vector(stream, out)); };

  must(cu::launch(stream, {1, 3}, restricted, in, out, 10));
  CHECK(now() == Ints{11, 12, 13});
  must(cu::launch(stream, {1, 1}, reverse<cu::Span<const int>, cu::Span<int>>, in, out));
  CHECK(now() == Ints{3, 2, 1});
  must(cu::launch(stream, {1, 1}, reverse<cuda::std::span<const int>, cuda::std::span<int>>,
                  must(in.subspan(1, 2)), out.span()));
  CHECK(now() == Ints{3, 3, 2});
  must(cu::launch(stream, {1, 1}, untyped, in, must(out.subspan(1, 1))));
  CHECK(now() == Ints{3, 1, 2});
  must(cu::launch(stream, {1, 3}, restricted, in.data(), out.data(), 0));
  CHECK(now() == Ints{1, 2, 3});
  must(cu::launch(stream, {1, 3}, drain<thrust::counting_iterator<int>>,
                  thrust::make_counting_iterator(7), out));
  CHECK(now() == Ints{7, 8, 9});
}

TEST_CASE("pinned and managed buffers are arguments; others are refused", "[arguments][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto pinned = must(cu::PinnedBuffer<int>::from(stream, {5}));
  auto managed = must(cu::ManagedBuffer<int>::zeros(1));
  must(cu::launch(stream, {1, 1}, restricted, pinned, managed, 1));
  must(stream.synchronize());
  CHECK(managed[0] == 6);

  auto host = must(cu::HostBuffer<int>::zeros(1));
  must_fail(cu::launch(stream, {1, 1}, restricted, pinned, host.span(), 1), cudaErrorInvalidValue,
            {"argument 2 is pageable"});
  must_fail(cu::launch(stream, {1, 1}, restricted, cu::Buffer<int>{}, managed, 1),
            cudaErrorInvalidResourceHandle, {"argument 1 is an empty buffer"});
}

TEST_CASE("a kernel takes 64 arguments of mixed sizes", "[arguments][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto out = must(cu::Buffer<int>::zeros(stream, 63));
  must(launch_many(stream, out, std::make_index_sequence<63>{}));
  const Ints values = must(cu::to_vector(stream, out));
  for (std::size_t i = 0; i < values.size(); ++i) CHECK(values[i] == static_cast<int>(i));
}

TEST_CASE("functors are launched, and checked like kernels", "[arguments][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto out = must(cu::Buffer<int>::from(stream, {0, 100}));
  must(cu::launch(stream, {1, 2}, AddTo{5}, 2, out));
  must(cu::launch(stream, {1, 2}, AddSize{}, out));
  must(cu::launch(stream, {1, 2}, Negate{}, out));
  must_fail(cu::launch(stream, {1, 2}, AddTo{5}, 40000, out), cudaErrorInvalidValue,
            {"argument 1 is 40000"});
  CHECK(must(cu::to_vector(stream, out)) == Ints{-12, -112});
}

TEST_CASE("lambdas are launched with their captures", "[arguments][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto out = must(cu::Buffer<int>::zeros(stream, 1));
  const int base = 10;
  const cu::Span<int> view = out;
  const auto bare = [view] __device__() { view[0] = 1; };
  const auto on_device = [base] __device__(float digit, int* to) {
    *to = *to * base + static_cast<int>(digit);
  };
  const auto spanned = [] __device__(cu::Span<int> to, int digit) { to[0] = to[0] * 10 + digit; };
  const auto generic = [] __device__(auto to, auto digit) { to[0] = to[0] * 10 + digit; };
  int factor = 10;
  const auto on_both = [factor] __host__ __device__(char digit, int* to) {
    *to = *to * factor + digit;
  };
  must(cu::launch(stream, {1, 1}, bare));
  must(cu::launch(stream, {1, 1}, on_device, 2.0, out));
  must(cu::launch(stream, {1, 1}, spanned, out, std::size_t{3}));
  must(cu::launch(stream, {1, 1}, generic, out, 4));
  must(cu::launch(stream, {1, 1}, on_both, 5, out));
  must_fail(cu::launch(stream, {1, 1}, on_both, 500, out), cudaErrorInvalidValue, {"is 500"});
  CHECK(must(cu::read_element(stream, out)) == 12345);
}

TEST_CASE("an integer that does not fit a device lambda's parameter stops the kernel",
          "[arguments][gpu][fault][.isolated]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto out = must(cu::Buffer<int>::zeros(stream, 1));
  const auto store = [] __device__(short value, int* to) { *to = value; };
  must(cu::launch(stream, {1, 1}, store, 32767, out));
  CHECK(must(cu::read_element(stream, out)) == 32767);
  must(cu::launch(stream, {1, 1}, store, 32768, out));
  must_fail(stream.synchronize(), cudaErrorLaunchFailure);
}

TEST_CASE("a user's type lowers to a parameter, which is then checked", "[arguments][gpu]") {
  require_gpu();
  CHECK(must(received<int>(Meters{12})) == 12);
  must_fail(received<int>(Meters{1LL << 40}), cudaErrorInvalidValue, {"1099511627776"});
}

TEST_CASE("the buffers that a user's type names outlive the kernel", "[arguments][gpu][gate]") {
  require_gpu();
  const auto maker = must(cu::Stream::create());
  const auto user = must(cu::Stream::create());
  const auto resource = counting();
  Pair pair{must(cu::Buffer<int>::from(maker, {9}, resource)),
            must(cu::Buffer<int>::zeros(maker, 1))};
  cudaFuncAttributes loaded{};
  must(cu::check(cudaFuncGetAttributes(&loaded, copy_pair)));
  Gate gate{user};
  must(cu::launch(user, {1, 1}, copy_pair, pair));
  pair.in = {};
  CHECK(resource->live == 1);
  must_fail(cu::launch(user, {1, 1}, copy_pair, pair), cudaErrorInvalidResourceHandle,
            {"argument 1 is an empty buffer"});
  gate.open();
  CHECK(must(cu::read_element(user, pair.out)) == 9);
  must(cu::collect());
  CHECK(resource->live == 0);
}

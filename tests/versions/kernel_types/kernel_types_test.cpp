// Users' kernel images hold the symbols and layouts that are pinned here. No value may ever change.

#include "support/testing.hpp"

#include <culvert/culvert.hpp>
#include <culvert/graph/switch.hpp>
#include <culvert/memory/span_3d.hpp>
#include <culvert/texture/surface.hpp>
#include <culvert/texture/texture.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <array>
#include <bit>
#include <cstdint>
#include <typeinfo>

using testing::must;

// frozen_kernels.cu defines these with types of its own, so they link only if the symbols agree.
namespace frozen {
/// out[i] = 2 * in[i], in one thread.
__global__ void twice(cu::Span<const int> in, cu::Span<int> out);
/// rows(x, y) = 10 * y + x, in one thread.
__global__ void number(cu::Span2D<int> rows);
/// Sets `met` to 1 if `flag` compares so with 5, and else to 2.
__global__ void compare(cu::FlagView flag, cu::Comparison comparison, cu::FlagView64 met);
/// out = {x, y, z, count}
__global__ void measure(cu::Extent extent, cu::Count count, std::int64_t* out);
__global__ void decide(cu::Condition condition, bool value);
}  // namespace frozen

namespace {

using Words = std::vector<std::uint64_t>;

template <class T>
void check_type(const std::string& symbol, std::size_t size, std::size_t alignment = 8) {
  CAPTURE(symbol);
  CHECK(typeid(T).name() == symbol);
  CHECK(sizeof(T) == size);
  CHECK(alignof(T) == alignment);
  CHECK(std::is_trivially_copyable_v<T>);
}

/// A `T` whose words of 8 bytes are 1, 2, 3 and so on, so that each field gives its place.
template <class T>
T numbered() {
  std::array<std::uint64_t, sizeof(T) / 8> words{};
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = i + 1;
  return std::bit_cast<T>(words);
}

template <class... Fields>
Words places(Fields... fields) {
  return {std::bit_cast<std::uint64_t>(fields)...};
}

template <class... Enumerators>
Words values(Enumerators... enumerators) {
  return {static_cast<std::uint64_t>(enumerators)...};
}

template <class View>
std::uint64_t key(const View& view) {
  return cu::detail::Internals::key(view);
}

template <class Twice, class Number, class Compare, class Measure, class Decide>
void run_each(const Twice& twice, const Number& number, const Compare& compare,
              const Measure& measure, const Decide& decide) {
  const auto stream = must(cu::Stream::create());
  const cu::LaunchConfig one{1, 1};

  const auto in = must(cu::Buffer<int>::from(stream, {1, 2, 3}));
  auto out = must(cu::Buffer<int>::zeros(stream, 3));
  must(cu::launch(stream, one, twice, in, out));
  CHECK(must(cu::to_vector(stream, out)) == std::vector{2, 4, 6});

  auto rows = must(cu::Buffer2D<int>::uninitialized(stream, 3, 2));
  must(cu::launch(stream, one, number, rows));
  CHECK(must(cu::to_vector(stream, rows)) == std::vector{0, 1, 2, 10, 11, 12});

  const auto flag = must(cu::Flag::create(6));
  const auto met = must(cu::Flag64::create());
  for (const auto comparison : {cu::Comparison::greater_or_equal, cu::Comparison::equal}) {
    must(cu::launch(stream, one, compare, flag, comparison, met));
    must(stream.synchronize());
    CHECK(must(met.load()) == (comparison == cu::Comparison::equal ? 2U : 1U));
  }

  auto sizes = must(cu::Buffer<std::int64_t>::zeros(stream, 4));
  must(cu::launch(stream, one, measure, cu::Extent{4, 5, 6}, cu::Count{7}, sizes));
  CHECK(must(cu::to_vector(stream, sizes)) == std::vector<std::int64_t>{4, 5, 6, 7});

  for (const bool value : {false, true}) {
    const auto graph = must(cu::capture(stream, [&] {
      const auto condition = must(cu::Condition::create(stream, {.initial = !value}));
      must(cu::launch(stream, one, decide, condition, value));
      return cu::capture_if(stream, condition, [&](const cu::StreamRef& body) {
        return cu::launch(body, one, twice, out.span(), out);
      });
    }));
    must(must(graph.instantiate()).launch(stream));
    CHECK(must(cu::read_element(stream, out, 0)) == (value ? 4 : 2));
  }
}

}  // namespace

TEST_CASE("the types that kernels take keep their symbols, sizes and layouts") {
  check_type<cu::Span<int>>("N7culvert4SpanIiEE", 24);
  check_type<cu::Span<const float>>("N7culvert4SpanIKfEE", 24);
  const auto span = numbered<cu::Span<int>>();
  CHECK(places(span.data(), span.size(), key(span)) == Words{1, 2, 3});

  check_type<cu::Span2D<int>>("N7culvert6Span2DIiEE", 40);
  const auto rows = numbered<cu::Span2D<int>>();
  CHECK(places(rows.data(), rows.width(), rows.height(), rows.pitch(), key(rows)) ==
        Words{1, 2, 3, 4, 5});

  check_type<cu::Span3D<int>>("N7culvert6Span3DIiEE", 56);
  const auto box = numbered<cu::Span3D<int>>();
  CHECK(places(box.data(), box.width(), box.height(), box.depth(), box.pitch(), box.slice_pitch(),
               key(box)) == Words{1, 2, 3, 4, 5, 6, 7});

  check_type<cu::TextureView<float>>("N7culvert11TextureViewIfLNS_8GeometryE1EEE", 24);
  const auto texture = numbered<cu::TextureView<float>>();
  CHECK(places(texture.native(), key(texture)) == Words{1, 3});

  check_type<cu::SurfaceView<float>>("N7culvert11SurfaceViewIfLNS_8GeometryE1EEE", 24);
  const auto surface = numbered<cu::SurfaceView<float>>();
  CHECK(places(surface.native(), key(surface)) == Words{1, 3});

  check_type<cu::Geometry>("N7culvert8GeometryE", 1, 1);
  using enum cu::Geometry;
  CHECK(values(line, plane, volume, layered_line, layered_plane, cube, layered_cube, buffer) ==
        Words{0, 1, 2, 3, 4, 5, 6, 7});

  check_type<cu::FlagView>("N7culvert13BasicFlagViewIjEE", 8);
  check_type<cu::FlagView64>("N7culvert13BasicFlagViewImEE", 8);
  CHECK(places<volatile std::uint32_t*>(numbered<cu::FlagView>()) == Words{1});
  CHECK(places<volatile std::uint64_t*>(numbered<cu::FlagView64>()) == Words{1});

  check_type<cu::Comparison>("N7culvert10ComparisonE", 1, 1);
  using enum cu::Comparison;
  CHECK(values(greater_or_equal, equal, bitwise_and, bitwise_nor) == Words{0, 1, 2, 3});

  check_type<cu::Condition>("N7culvert9ConditionE", 8);
  CHECK(numbered<cu::Condition>().native() == 1);
  check_type<cu::Selector>("N7culvert8SelectorE", 8);
  CHECK(numbered<cu::Selector>().native() == 1);

  check_type<cu::Extent>("N7culvert6ExtentE", 24);
  const auto extent = numbered<cu::Extent>();
  CHECK(places(extent.x, extent.y, extent.z) == Words{1, 2, 3});

  check_type<cu::Count>("N7culvert5CountE", 16);
  for (const bool negative : {false, true}) {
    const auto count = std::bit_cast<cu::Count>(std::array<std::uint64_t, 2>{7, negative});
    CHECK(count.value() == 7);
    CHECK(count.is_negative() == negative);
  }
}

TEST_CASE("the kernels of a frozen object file run", "[gpu][conditional]") {
  testing::require_gpu();
  run_each(&frozen::twice, &frozen::number, &frozen::compare, &frozen::measure, &frozen::decide);
}

TEST_CASE("frozen PTX and binaries load by name, pass the signature check and run",
          "[gpu][conditional]") {
  testing::require_gpu();
  const std::string path = GENERATE(as<std::string>{}, FROZEN_PTX, FROZEN_CUBIN);
  CAPTURE(path);
  const auto kernels = must(cu::Module::load_file(path));
  run_each(must(kernels.function<decltype(frozen::twice)>("frozen::twice")),
           must(kernels.function<decltype(frozen::number)>("frozen::number")),
           must(kernels.function<decltype(frozen::compare)>("frozen::compare")),
           must(kernels.function<decltype(frozen::measure)>("frozen::measure")),
           must(kernels.function<decltype(frozen::decide)>("frozen::decide")));

  must(kernels.function<decltype(frozen::number)>("_ZN6frozen6numberEN7culvert6Span2DIiEE"));
  testing::must_fail(kernels.function<void(cu::Span<const int>, cu::Span<float>)>("frozen::twice"),
                     cudaErrorInvalidValue, {"parameter 2"});
}

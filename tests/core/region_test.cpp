// The overlap test against brute force. Needs no GPU.

#include "support/testing.hpp"

#include <culvert/memory/span_3d.hpp>
#include <culvert/work/region.hpp>

#include <bitset>
#include <random>

namespace {

using cu::detail::Region;
using cu::detail::to_pointer;

constexpr std::uint64_t base = 4096;
constexpr std::uint64_t top = Region::last_address;
using Bytes = std::bitset<2048>;

struct Shape {
  std::uint64_t first, width, rows = 1, pitch = 0, slices = 1, slice_pitch = 0;

  /// A range, rows or a box. Small gaps are common, and so are the pitches of `like`.
  static Shape draw(std::mt19937& random, const Shape* like = nullptr) {
    const auto below = [&](std::uint64_t limit) { return random() % limit; };
    Shape shape{below(60), 1 + below(below(8) == 0 ? 12 : 2)};
    const bool is_deep = below(2) == 0;
    if (below(8) != 0) shape.rows = 1 + below(is_deep ? 3 : 12);
    if (below(3) != 0) shape.slices = 1 + below(is_deep ? 12 : 3);
    shape.pitch = shape.width + below(30);
    if (like != nullptr && like->pitch >= shape.width && below(2) == 0) shape.pitch = like->pitch;
    const std::uint64_t slice = (shape.rows - 1) * shape.pitch + shape.width;
    shape.slice_pitch = slice + below(30);
    if (like != nullptr && like->slice_pitch >= slice && below(2) == 0)
      shape.slice_pitch = like->slice_pitch;
    return shape;
  }

  [[nodiscard]] Bytes bytes() const {
    Bytes all;
    for (std::uint64_t row = 0; row < rows * slices; ++row) {
      for (std::uint64_t x = 0; x < width; ++x)
        all.set(first + row / rows * slice_pitch + row % rows * pitch + x);
    }
    return all;
  }
  [[nodiscard]] Region region(std::uint64_t origin = base) const {
    return Region::box(to_pointer(origin + first), cu::Access::read, width, rows, pitch, slices,
                       slice_pitch);
  }
  [[nodiscard]] cu::Span3D<char> span() const {
    return {static_cast<char*>(to_pointer(base + first)), width, rows, slices, pitch, slice_pitch};
  }
};

bool meet(const Shape& a, const Shape& b) {
  const bool found = overlaps(a.region(), b.region());
  CHECK(overlaps(b.region(), a.region()) == found);
  return found;
}

}  // namespace

TEST_CASE("regions overlap exactly if they share a byte, and name those bytes", "[region]") {
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed)
  int sharing = 0;
  int interleaved = 0;
  for (int round = 0; round < 20'000; ++round) {
    const Shape a = Shape::draw(random);
    const Shape b = Shape::draw(random, &a);
    if (a.region().end - base > Bytes{}.size() || b.region().end - base > Bytes{}.size()) continue;
    // Every other pair lies at the end of the address space.
    const std::uint64_t origin = round % 2 == 0 ? base : top - 1 - Bytes{}.size();
    const Region x = a.region(origin);
    const Region y = b.region(origin);
    const Bytes both = a.bytes() & b.bytes();
    cu::detail::SharedBytes expected{both.count()};
    for (std::uint64_t at = 0, left = expected.bytes; left != 0; ++at) {
      if (!both[at]) continue;
      if (left-- == expected.bytes) expected.first = origin + at;
      expected.last = origin + at;
    }
    const auto found = shared_bytes(x, y);
    if (overlaps(x, y) != both.any() || overlaps(y, x) != both.any() ||
        found.bytes != expected.bytes || found.first != expected.first ||
        found.last != expected.last || Region::of(cu::reads(a.span())) != a.region()) {
      FAIL("round " << round);
    }
    sharing += both.any() ? 1 : 0;
    interleaved += both.none() && x.begin < y.end && y.begin < x.end ? 1 : 0;
  }
  CHECK(sharing > 4000);
  CHECK(interleaved > 4000);
}

TEST_CASE("a view whose rows or slices run into each other loses none of its bytes", "[region]") {
  std::mt19937 random{2};  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 2000; ++round) {
    const Shape shape{
        0, 1 + random() % 9, 1 + random() % 3, random() % 12, 1 + random() % 3, random() % 30};
    const Region region = Region::of(cu::reads(shape.span()));
    const Bytes bytes = shape.bytes();
    bool is_covered = true;
    for (std::uint64_t at = 0; at < 100; ++at)
      is_covered &= !bytes[at] || overlaps(region, Region::range(base + at, 1));
    CAPTURE(round);
    REQUIRE((is_covered && region == shape.region()));
  }
  // The pitch of one row, and the slice pitch of one slice, mean nothing.
  const cu::Span2D<char> row{static_cast<char*>(to_pointer(base)), 20, 1, 8};
  CHECK(Region::of(cu::writes(row)) == Region::range(base, 20, true));
  CHECK_FALSE(meet({0, 2, 3, 8, 1, 5}, {2, 6}));
}

TEST_CASE("an empty region overlaps nothing", "[region]") {
  const Shape all{0, 100};
  CHECK_FALSE(meet(all, {10, 0, 3, 8}));
  CHECK_FALSE(meet(all, {10, 4, 0, 8}));
  CHECK_FALSE(meet(all, {10, 4, 3, 8, 0, 32}));
  CHECK_FALSE(overlaps(all.region(), Region::of({to_pointer(base), 100, cu::Access::keep})));
  CHECK(shared_bytes(all.region(), Region::range(base + 10, 0)).bytes == 0);
}

TEST_CASE("a region too large for the address space reaches to its end", "[region]") {
  const Region rest = Region::range(base, top);
  CHECK(rest.end == top);
  CHECK(Shape{0, 4, 1ULL << 40, 1ULL << 40}.region() == rest);
  CHECK(Shape{0, 4, 2, 8, 1ULL << 34, 1ULL << 31}.region() == rest);
  CHECK(overlaps(rest, Shape{1ULL << 63, 1, 5, 1ULL << 60}.region()));
  CHECK_FALSE(overlaps(rest, Region::range(0, base)));
}

// A walk over their rows would take hours.
TEST_CASE("huge regions are compared at once, whatever their pitches", "[region]") {
  constexpr std::uint64_t many = 1ULL << 40;
  CHECK_FALSE(meet({0, 1, many, 1000}, {1, 1, many, 1002}));
  CHECK_FALSE(meet({0, 4, 1 << 20, 8, 1 << 30, 1 << 24}, {4, 4, 1 << 20, 8, 1 << 30, 1 << 24}));
  CHECK_FALSE(meet({0, 1, 2, 4, many, 1000}, {1, 1, 3, 6, many, 1002}));
  CHECK_FALSE(meet({0, 1, many, 4, 3, 8 * many}, {1, 1, many, 6, 3, 10 * many}));

  // These first meet in row `pitch` of the one and row `pitch - 1` of the other.
  constexpr std::uint64_t pitch = 1ULL << 30;
  CHECK(meet({0, 1, pitch + 1, pitch}, {1, 1, pitch, pitch + 1}));
  CHECK_FALSE(meet({0, 1, pitch, pitch}, {1, 1, pitch, pitch + 1}));
}

#pragma once

// A model of a grid of elements, and random boxes in it.

#include "support/testing.hpp"

#include <culvert/memory/copy_box.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <vector>

namespace testing {

using Triple = std::array<std::size_t, 3>;

template <class T>
struct Grid {
  explicit Grid(Triple of) : sides(of), values(of[0] * of[1] * of[2]) {}

  T& at(Triple corner, std::size_t x, std::size_t y, std::size_t z) {
    return values[corner[0] + x + sides[0] * (corner[1] + y + sides[1] * (corner[2] + z))];
  }

  Triple sides;
  std::vector<T> values;
};

template <class Visit>
void each_place(Triple size, Visit visit) {
  for (std::size_t z = 0; z < size[2]; ++z) {
    for (std::size_t y = 0; y < size[1]; ++y) {
      for (std::size_t x = 0; x < size[0]; ++x) visit(x, y, z);
    }
  }
}

/// Often the whole of an axis, or one element of it, as those take other paths.
inline Triple any_size(Triple a, Triple b, std::mt19937& random) {
  Triple size{};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::size_t most = (std::min)(a[axis], b[axis]);
    const std::size_t choices[] = {1, most, 1 + random() % most, 1 + random() % most};
    size[axis] = choices[random() % 4];
  }
  return size;
}

inline Triple any_corner(Triple sides, Triple size, std::mt19937& random) {
  Triple corner{};
  for (std::size_t axis = 0; axis < 3; ++axis)
    corner[axis] = random() % (sides[axis] - size[axis] + 1);
  return corner;
}

template <class Whole>
auto part(Whole& whole, Triple at, Triple size) {
  return whole.region(at[0], at[1], at[2], size[0], size[1], size[2]);
}

/// Fills random boxes of `a` and `b`, which start as zeros, and copies others between them.
/// `value(n)` makes an element.
template <class A, class B, class Value>
void check_boxes(const cu::StreamRef& stream, A& a, B& b, Value value, int rounds = 40) {
  using T = typename A::value_type;
  std::mt19937 random{7};
  Grid<T> first{{a.width(), a.height(), a.depth()}};
  Grid<T> second{{b.width(), b.height(), b.depth()}};
  const auto step = [&](auto& from, Grid<T>& from_model, auto& to, Grid<T>& to_model, int round) {
    Triple size = any_size(from_model.sides, from_model.sides, random);
    Triple source = any_corner(from_model.sides, size, random);
    must(cu::fill(stream, part(from, source, size), value(round)));
    each_place(size, [&](auto... at) { from_model.at(source, at...) = value(round); });
    size = any_size(from_model.sides, to_model.sides, random);
    source = any_corner(from_model.sides, size, random);
    const Triple destination = any_corner(to_model.sides, size, random);
    must(cu::copy(stream, part(from, source, size), part(to, destination, size)));
    each_place(size,
               [&](auto... at) { to_model.at(destination, at...) = from_model.at(source, at...); });
    const auto got = must(cu::to_vector(stream, to));
    CAPTURE(round, size, source, destination);
    REQUIRE(std::memcmp(got.data(), to_model.values.data(), got.size() * sizeof(T)) == 0);
  };
  for (int round = 1; round < rounds; round += 2) {
    step(a, first, b, second, round);
    step(b, second, a, first, round + 1);
  }
}

}  // namespace testing

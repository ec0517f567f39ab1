#pragma once

#include "accumulate.cuh"
#include "gpu.hpp"

#include <numeric>
#include <vector>

namespace bench {

/// The arguments of `accumulate`, whose output shows how often it really ran.
struct Tally {
  static constexpr int n = 32;
  static constexpr unsigned a = 3;

  explicit Tally(const cu::StreamRef& stream) : Tally(stream, make_input(stream)) {}
  Tally(const cu::StreamRef& stream, cu::Buffer<unsigned> input)
      : x(std::move(input)), y(must(cu::Buffer<unsigned>::zeros(stream, n))) {
    finish(stream);
  }

  /// 1, 2, 3 and so on.
  static cu::Buffer<unsigned> make_input(const cu::StreamRef& stream) {
    std::vector<unsigned> values(n);
    std::iota(values.begin(), values.end(), 1U);
    auto input = must(cu::Buffer<unsigned>::from(stream, values));
    finish(stream);
    return input;
  }

  /// The work must be done.
  void verify() const {
    const std::vector<unsigned> sums = must(cu::to_vector(cu::StreamRef::legacy(), y));
    for (unsigned i = 0; i < sums.size(); ++i) {
      const unsigned expected = launches * a * (i + 1);
      require(launches != 0 && sums[i] == expected, std::to_string(launches) + " launches gave " +
                                                        std::to_string(sums[i]) + ", not " +
                                                        std::to_string(expected));
    }
  }

  cu::Buffer<unsigned> x;
  cu::Buffer<unsigned> y;
  unsigned launches = 0;
};

}  // namespace bench

#include <expected>

#include "units.hpp"

namespace cxx23 {

cu::Result<int> increment(cu::Result<int> number) {
  const std::expected<int, cu::Error> standard = std::move(number);
  if (!standard) return std::unexpected{standard.error()};
  return std::expected<int, cu::Error>{*standard + 1};
}

cu::Result<cu::Buffer<int>> upload(const cu::Stream& stream, const std::vector<int>& values) {
  std::expected<cu::Buffer<int>, cu::Error> standard = cu::Buffer<int>::from(stream, values);
  return standard;
}

}  // namespace cxx23

// error: an array's elements must be float
#include <culvert/texture/array.hpp>

namespace cu = culvert;

auto run(const cu::Stream& stream) {
  return cu::Array<float3>::zeros(stream, {8, 8});  // refused
}

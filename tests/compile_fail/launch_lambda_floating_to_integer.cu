// error: kernel argument 1 is floating point, but its parameter is an integer
#include <culvert/kernel/launch.hpp>
#include <culvert/stream/stream.hpp>

namespace cu = culvert;

cu::Result<void> run(const cu::Stream& stream, int* out) {
  return cu::launch(stream, {1, 1}, [] __device__(int value, int* to) { *to = value; }, 0.5, out);
}

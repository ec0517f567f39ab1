// Kernels as every release compiles them. They include nothing of Culvert's, and spell out the
// types instead, so they stand for an image that a user built earlier. Never change these types.

#include <cstddef>
#include <cstdint>

namespace culvert {

template <class T>
struct Span {
  T* data;
  std::size_t size;
  std::uint64_t key;
};

template <class T>
struct Span2D {
  T* data;
  std::size_t width, height, pitch;
  std::uint64_t key;
};

template <class T>
struct BasicFlagView {
  T* word;
};

enum class Comparison : unsigned char { greater_or_equal, equal, bitwise_and, bitwise_nor };

struct Extent {
  std::int64_t x, y, z;
};

struct Count {
  std::size_t value;
  bool negative;
};

struct Condition {
  cudaGraphConditionalHandle handle;
};

}  // namespace culvert

namespace cu = culvert;

namespace frozen {

__global__ void twice(cu::Span<const int> in, cu::Span<int> out) {
  for (std::size_t i = 0; i < in.size; ++i) out.data[i] = 2 * in.data[i];
}

__global__ void number(cu::Span2D<int> rows) {
  for (std::size_t y = 0; y < rows.height; ++y) {
    int* const row = rows.data + y * rows.pitch / sizeof(int);
    for (std::size_t x = 0; x < rows.width; ++x) row[x] = static_cast<int>(10 * y + x);
  }
}

__global__ void compare(cu::BasicFlagView<std::uint32_t> flag, cu::Comparison comparison,
                        cu::BasicFlagView<std::uint64_t> met) {
  const bool holds = comparison == cu::Comparison::equal ? *flag.word == 5 : *flag.word >= 5;
  *met.word = holds ? 1 : 2;
}

__global__ void measure(cu::Extent extent, cu::Count count, std::int64_t* out) {
  out[0] = extent.x;
  out[1] = extent.y;
  out[2] = extent.z;
  out[3] = static_cast<std::int64_t>(count.value);
}

__global__ void decide(cu::Condition condition, bool value) {
  cudaGraphSetConditional(condition.handle, value ? 1 : 0);
}

}  // namespace frozen

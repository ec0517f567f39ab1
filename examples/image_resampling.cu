// Rotates and scales an image. The texture unit turns bytes into floats, blends the four nearest
// pixels, and mirrors the image at its edges. The same is then done on the CPU.

#include <culvert/culvert.hpp>
#include <culvert/texture/texture.hpp>

#include <cmath>
#include <cstdio>
#include <vector>

namespace cu = culvert;

constexpr int old_width = 640, old_height = 480;
constexpr int new_width = 1000, new_height = 700;

/// Where a new pixel lies in the old image, which spans 0 to 1.
__host__ __device__ float2 source_of(int x, int y) {
  const float u = (static_cast<float>(x) + 0.5f) / new_width - 0.5f;
  const float v = (static_cast<float>(y) + 0.5f) / new_height - 0.5f;
  return {1.2f * u - 0.5f * v + 0.5f, 0.5f * u + 1.2f * v + 0.5f};
}

__global__ void resample(cu::TextureView<float> image, cu::Span2D<float> out) {
  const auto x = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  const auto y = static_cast<int>(blockIdx.y * blockDim.y + threadIdx.y);
  if (x >= new_width || y >= new_height) return;
  const float2 at = source_of(x, y);
  out(x, y) = image.fetch(at.x, at.y);
}

double resample_on_cpu(const std::vector<unsigned char>& pixels, int x, int y) {
  const auto mirrored = [](int i, int size) {
    return i < 0 ? -1 - i : i < size ? i : 2 * size - 1 - i;
  };
  const float2 at = source_of(x, y);
  const double column = at.x * double{old_width} - 0.5, row = at.y * double{old_height} - 0.5;
  const auto left = static_cast<int>(std::floor(column)), top = static_cast<int>(std::floor(row));
  double sum = 0;
  for (const int j : {top, top + 1}) {
    for (const int i : {left, left + 1}) {
      const double weight = (1 - std::abs(column - i)) * (1 - std::abs(row - j));
      sum += weight * pixels[mirrored(j, old_height) * old_width + mirrored(i, old_width)];
    }
  }
  return sum / 255;
}

cu::Result<bool> run() {
  std::vector<unsigned char> pixels(old_width * old_height);
  for (int i = 0; i < old_width * old_height; ++i) {
    pixels[i] =
        static_cast<unsigned char>((i % old_width / 16 + i / old_width / 16) % 2 * 128 + i % 101);
  }

  CULVERT_ASSIGN(const auto stream, cu::Stream::create());
  CULVERT_ASSIGN(auto out, cu::Buffer2D<float>::uninitialized(stream, new_width, new_height));
  {
    CULVERT_ASSIGN(const auto array,
                   cu::Array<unsigned char>::from(stream, {old_width, old_height}, pixels));
    CULVERT_ASSIGN(const auto image,
                   cu::Texture<float>::create(array, {.addressing = cu::Addressing::mirror,
                                                      .filter = cu::TextureFilter::linear,
                                                      .normalized_coordinates = true,
                                                      .normalized_values = true}));
    const cu::LaunchConfig config{{new_width / 16 + 1, new_height / 16 + 1}, {16, 16}};
    CULVERT_TRY(cu::launch(stream, config, resample, image, out));
  }  // The texture and its array stay until the kernel is done.
  CULVERT_ASSIGN(const std::vector<float> result, cu::to_vector(stream, out));

  double worst = 0;
  for (int i = 0; i < new_width * new_height; ++i) {
    worst = std::fmax(worst,
                      std::abs(result[i] - resample_on_cpu(pixels, i % new_width, i / new_width)));
  }
  std::printf("largest difference from the CPU: %.4f\n", worst);
  return worst < 2.0 / 256;  // Each of the two weights has 8 fractional bits.
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }
  const cu::Result<bool> right = run();
  std::printf("%s\n", !right.has_value() ? right.error().message().c_str()
                      : *right           ? "right"
                                         : "WRONG");
  return right.has_value() && *right ? 0 : 1;
}

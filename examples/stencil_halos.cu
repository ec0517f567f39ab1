// Heat spreads through a periodic box. Its cells lie inside a halo, one cell thick, which six box
// copies refresh from the opposite faces before each step. Two steps are captured as a graph.

#include <culvert/culvert.hpp>
#include <culvert/memory/buffer_3d.hpp>

#include <cmath>
#include <cstdio>
#include <vector>

namespace cu = culvert;

constexpr int nx = 48, ny = 40, nz = 32;
constexpr int steps = 20;
using Field = cu::Buffer3D<float>;

__host__ __device__ float relaxed(float centre, float neighbours) {
  return 0.4f * centre + 0.1f * neighbours;
}

__global__ void diffuse(cu::Span3D<const float> in, cu::Span3D<float> out) {
  const unsigned x = threadIdx.x + 1, y = blockIdx.x + 1, z = blockIdx.y + 1;
  out(x, y, z) = relaxed(in(x, y, z), in(x - 1, y, z) + in(x + 1, y, z) + in(x, y - 1, z) +
                                          in(x, y + 1, z) + in(x, y, z - 1) + in(x, y, z + 1));
}

cu::Result<void> step(const cu::Stream& stream, Field& in, Field& out) {
  const auto x_face = [&](int x) { return in.region(x, 1, 1, 1, ny, nz); };
  const auto y_face = [&](int y) { return in.region(1, y, 1, nx, 1, nz); };
  const auto z_face = [&](int z) { return in.region(1, 1, z, nx, ny, 1); };
  const auto refresh = [&](const auto& face, int n) -> cu::Result<void> {
    CULVERT_TRY(cu::copy(stream, face(n), face(0)));
    return cu::copy(stream, face(1), face(n + 1));
  };
  CULVERT_TRY(refresh(x_face, nx));
  CULVERT_TRY(refresh(y_face, ny));
  CULVERT_TRY(refresh(z_face, nz));
  return cu::launch(stream, {{ny, nz}, nx}, diffuse, in, out);
}

std::vector<float> step_on_cpu(const std::vector<float>& in) {
  const auto at = [&](int x, int y, int z) {
    return in[(x + nx) % nx + nx * ((y + ny) % ny + ny * ((z + nz) % nz))];
  };
  std::vector<float> out(in.size());
  for (int i = 0; i < nx * ny * nz; ++i) {
    const int x = i % nx, y = i / nx % ny, z = i / nx / ny;
    out[i] = relaxed(at(x, y, z), at(x - 1, y, z) + at(x + 1, y, z) + at(x, y - 1, z) +
                                      at(x, y + 1, z) + at(x, y, z - 1) + at(x, y, z + 1));
  }
  return out;
}

cu::Result<bool> run() {
  std::vector<float> heat(nx * ny * nz);
  for (int i = 0; i < nx * ny * nz; ++i) heat[i] = i % 997 == 0 ? 1000.0f : 0.0f;

  CULVERT_ASSIGN(const auto stream, cu::Stream::create());
  CULVERT_ASSIGN(auto field, Field::zeros(stream, nx + 2, ny + 2, nz + 2));
  CULVERT_ASSIGN(auto spare, Field::zeros(stream, nx + 2, ny + 2, nz + 2));
  CULVERT_ASSIGN(const auto cells, field.region(1, 1, 1, nx, ny, nz));
  CULVERT_TRY(cu::copy(stream, heat, cells));
  const auto there_and_back = [&]() -> cu::Result<void> {
    CULVERT_TRY(step(stream, field, spare));
    return step(stream, spare, field);
  };
  CULVERT_ASSIGN(const auto graph, cu::capture(stream, there_and_back));
  CULVERT_ASSIGN(const auto two_steps, graph.instantiate());
  for (int i = 0; i < steps; i += 2) CULVERT_TRY(two_steps.launch(stream));
  CULVERT_ASSIGN(const std::vector<float> result, cu::to_vector(stream, cells));

  for (int i = 0; i < steps; ++i) heat = step_on_cpu(heat);
  float worst = 0;
  for (int i = 0; i < nx * ny * nz; ++i) worst = std::fmax(worst, std::abs(result[i] - heat[i]));
  std::printf("largest difference from the CPU after %d steps: %g\n", steps, worst);
  return worst < 1e-4f;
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

// Filters a batch of long signals with a long filter, by multiplying their spectra. cuRAND makes
// the signals, and the Resources keeps the plans, so only the first call pays for them.
//
// links: cufft curand

#include <culvert/culvert.hpp>
#include <culvert/interop/cufft.hpp>
#include <culvert/interop/curand.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

namespace cu = culvert;

constexpr int samples = 1 << 16;
constexpr int channels = 8;
constexpr int taps = 2000;

__global__ void multiply(cu::Span<const float2> filter, float scale, cu::Span<float2> spectra) {
  const std::size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= spectra.size()) return;
  const float2 a = spectra[i];
  const float2 b = filter[i % filter.size()];
  spectra[i] = {scale * (a.x * b.x - a.y * b.y), scale * (a.x * b.y + a.y * b.x)};
}

cu::Result<cu::Buffer<float2>> spectra_of(const cu::Resources& res,
                                          const cu::Buffer<float>& signals, int batch) {
  CULVERT_ASSIGN(const auto plan,
                 cu::fft_plan<float, float2>(res, {.sizes = {samples}, .batch = batch}));
  CULVERT_ASSIGN(auto spectra,
                 cu::Buffer<float2>::uninitialized(res, plan.output_size(), res.workspace()));
  CULVERT_TRY(plan.forward(res, signals, spectra));
  return spectra;
}

/// The circular convolution of each signal with `filter`.
cu::Result<void> convolve(const cu::Resources& res, const cu::Buffer<float>& signals,
                          const cu::Buffer<float>& filter, cu::Buffer<float>& out) {
  CULVERT_ASSIGN(const auto response, spectra_of(res, filter, 1));
  CULVERT_ASSIGN(auto spectra, spectra_of(res, signals, channels));
  CULVERT_TRY(cu::launch(res, cu::LaunchConfig::for_elements(spectra.size()), multiply, response,
                         1.0f / samples, spectra));
  CULVERT_ASSIGN(const auto back,
                 cu::fft_plan<float2, float>(res, {.sizes = {samples}, .batch = channels}));
  return back.inverse(res, spectra, out);
}

cu::Result<bool> run() {
  CULVERT_ASSIGN(const auto res, cu::Resources::create());
  CULVERT_ASSIGN(auto signals, cu::Buffer<float>::uninitialized(res, channels * samples));
  CULVERT_ASSIGN(const auto generator, cu::curand_generator(res));
  {
    CULVERT_ASSIGN(const auto scope, res.begin_enqueue({cu::writes(signals)}));
    CULVERT_TRY(cu::check(curandGenerateNormal(generator, signals.data(), signals.size(), 0, 1)));
  }
  std::vector<float> decay(samples);
  for (std::size_t i = 0; i < taps; ++i) decay[i] = std::exp(-0.002f * static_cast<float>(i));
  CULVERT_ASSIGN(const auto filter, cu::Buffer<float>::from(res, decay));
  CULVERT_ASSIGN(auto filtered, cu::Buffer<float>::uninitialized(res, signals.size()));
  CULVERT_TRY(convolve(res, signals, filter, filtered));

  CULVERT_ASSIGN(const auto in, cu::to_vector(res, signals));
  CULVERT_ASSIGN(const auto out, cu::to_vector(res, filtered));
  double worst = 0;
  for (std::size_t at = 0; at < out.size(); at += 997) {
    double sum = 0;
    for (std::size_t i = 0; i < taps; ++i)
      sum += decay[i] * in[at - at % samples + (at + samples - i) % samples];
    worst = std::max(worst, std::abs(sum - out[at]));
  }
  std::printf("The largest difference from the direct sum is %g\n", worst);
  return worst < 1e-3;
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }
  const cu::Result<bool> right = run();
  if (!right) std::printf("%s\n", right.error().message().c_str());
  return right && *right ? 0 : 1;
}

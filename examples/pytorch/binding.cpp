// The torch half: checks tensors, and hands their pointers and the current stream to filter.cu.
// It uses torch's stable interface (2.10 and later), whose headers compile in a few seconds.

#include "filter.hpp"

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace {

using torch::stable::Tensor;
namespace accelerator = torch::stable::accelerator;

cudaStream_t current_stream() {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch_get_current_cuda_stream(accelerator::getCurrentDeviceIndex(), &stream));
  return static_cast<cudaStream_t>(stream);
}

bool is_float_vector(const Tensor& tensor) {
  return tensor.scalar_type() == torch::headeronly::ScalarType::Float && tensor.dim() == 1 &&
         tensor.is_contiguous();
}

void set_taps(const Tensor& taps) {
  STD_TORCH_CHECK(taps.is_cpu() && is_float_vector(taps) && taps.numel() != 0,
                  "the taps must be a contiguous float32 vector on the CPU, and not empty");
  // A copy from a pinned tensor would still be running when the caller changes or frees it.
  const float* const first = taps.const_data_ptr<float>();
  const std::vector<float> pageable(first, first + taps.numel());
  fir::set_taps(current_stream(), pageable.data(), pageable.size());
}

Tensor filter(const Tensor& x) {
  STD_TORCH_CHECK(x.is_cuda() && is_float_vector(x),
                  "x must be a contiguous float32 vector on a GPU");
  const accelerator::DeviceGuard guard{x.get_device_index()};
  Tensor y = torch::stable::empty_like(x);
  fir::filter(current_stream(), x.const_data_ptr<float>(), y.mutable_data_ptr<float>(),
              static_cast<std::size_t>(x.numel()));
  return y;
}

std::int64_t bytes_in_use() { return static_cast<std::int64_t>(fir::bytes_in_use()); }

}  // namespace

STABLE_TORCH_LIBRARY(fir, library) {
  library.def("set_taps(Tensor taps) -> ()");
  library.def("filter(Tensor x) -> Tensor");
  library.def("bytes_in_use() -> int");
}

STABLE_TORCH_LIBRARY_IMPL(fir, CompositeExplicitAutograd, library) {
  library.impl("set_taps", TORCH_BOX(&set_taps));
  library.impl("filter", TORCH_BOX(&filter));
  library.impl("bytes_in_use", TORCH_BOX(&bytes_in_use));
}

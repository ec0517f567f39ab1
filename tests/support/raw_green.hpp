#pragma once

#include "support/fresh_thread.hpp"
#include "support/testing.hpp"

#include <culvert/core/device.hpp>

namespace testing {

/// A green context and a stream in it, as another library would make them.
class RawGreen {
 public:
  RawGreen() {
    const cu::detail::Driver& api = cu::detail::driver();
    const auto guard = must(cu::DeviceGuard::enter(cu::Device{0}));
    CUdevResource all{};
    CUdevResource part{};
    unsigned count = 1;
    CUdevResourceDesc description = nullptr;
    must(cu::check(api.CtxGetDevResource(current_context(), &all, CU_DEV_RESOURCE_TYPE_SM)));
    must(cu::check(api.DevSmResourceSplitByCount(&part, &count, &all, nullptr, 0, 16)));
    must(cu::check(api.DevResourceGenerateDesc(&description, &part, 1)));
    must(cu::check(api.GreenCtxCreate(&green_, description, 0, CU_GREEN_CTX_DEFAULT_STREAM)));
    must(cu::check(api.CtxFromGreenCtx(&context, green_)));
    stream = create_stream();
  }
  ~RawGreen() {
    cu::detail::driver().StreamSynchronize(stream);
    cu::detail::driver().StreamDestroy(stream);
    cu::detail::driver().GreenCtxDestroy(green_);
  }
  RawGreen(const RawGreen&) = delete;
  RawGreen& operator=(const RawGreen&) = delete;

  [[nodiscard]] cudaStream_t create_stream() const {
    void* create = nullptr;
    must(cu::check(
        cudaGetDriverEntryPointByVersion("cuGreenCtxStreamCreate", &create, 12050, 0, nullptr)));
    cudaStream_t made = nullptr;
    must(cu::check(reinterpret_cast<decltype(&cuGreenCtxStreamCreate)>(create)(
        &made, green_, CU_STREAM_NON_BLOCKING, 0)));
    return made;
  }

  CUcontext context = nullptr;
  cudaStream_t stream = nullptr;

 private:
  CUgreenCtx green_ = nullptr;
};

}  // namespace testing

// What Culvert assumes of CUPTI. Needs no GPU.

#include "support/testing.hpp"

#include <culvert/diagnostics/detail/deep/raw_order.hpp>

#include <cstddef>
#include <map>

#if __has_include(<cupti.h>) && CUDA_VERSION >= 13000
#include <cupti.h>

namespace testing {
namespace {

using namespace cu::detail::monitoring;

static_assert(offsetof(CuptiCall, is_exit) == offsetof(CUpti_CallbackData, callbackSite) &&
              CUPTI_API_ENTER == 0);
static_assert(offsetof(CuptiCall, parameters) == offsetof(CUpti_CallbackData, functionParams));
static_assert(offsetof(CuptiCall, status) == offsetof(CUpti_CallbackData, functionReturnValue));
static_assert(CUPTI_CB_DOMAIN_DRIVER_API == 1 &&
              CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED == 39);
static_assert(offsetof(cuEventRecordWithFlags_params, hStream) == 8 &&
              offsetof(cuEventRecordWithFlags_params, flags) == 16);
static_assert(offsetof(cuStreamWaitEvent_params, hEvent) == 8 &&
              offsetof(cuStreamWaitEvent_params, Flags) == 16);
static_assert(offsetof(cuMemcpyDtoHAsync_v2_params, hStream) == 24 &&
              offsetof(cuMemcpyAsync_params, hStream) == 24);
static_assert(offsetof(cuMemcpy2DAsync_v2_params, hStream) == 8 &&
              offsetof(cuMemcpy3DAsync_v2_params, hStream) == 8);

TEST_CASE("the calls that make raw order have CUPTI's numbers", "[diagnostics]") {
#define CULVERT_ID(name)                  \
  {                                       \
    #name, CUPTI_DRIVER_TRACE_CBID_##name \
  }
  const std::map<std::string, std::uint32_t> ids{CULVERT_ID(cuMemcpyAsync),
                                                 CULVERT_ID(cuMemcpyAsync_ptsz),
                                                 CULVERT_ID(cuMemcpy2D_v2),
                                                 CULVERT_ID(cuMemcpy2D_v2_ptds),
                                                 CULVERT_ID(cuMemcpy2DUnaligned_v2),
                                                 CULVERT_ID(cuMemcpy2DUnaligned_v2_ptds),
                                                 CULVERT_ID(cuMemcpy2DAsync_v2),
                                                 CULVERT_ID(cuMemcpy2DAsync_v2_ptsz),
                                                 CULVERT_ID(cuMemcpy3D_v2),
                                                 CULVERT_ID(cuMemcpy3D_v2_ptds),
                                                 CULVERT_ID(cuMemcpy3DAsync_v2),
                                                 CULVERT_ID(cuMemcpy3DAsync_v2_ptsz),
                                                 CULVERT_ID(cuStreamBatchMemOp_v2),
                                                 CULVERT_ID(cuStreamBatchMemOp_v2_ptsz),
                                                 CULVERT_ID(cuEventRecord),
                                                 CULVERT_ID(cuEventRecord_ptsz),
                                                 CULVERT_ID(cuEventRecordWithFlags),
                                                 CULVERT_ID(cuEventRecordWithFlags_ptsz),
                                                 CULVERT_ID(cuStreamWaitEvent),
                                                 CULVERT_ID(cuStreamWaitEvent_ptsz),
                                                 CULVERT_ID(cuStreamWaitValue32_v2),
                                                 CULVERT_ID(cuStreamWaitValue32_v2_ptsz),
                                                 CULVERT_ID(cuStreamWaitValue64_v2),
                                                 CULVERT_ID(cuStreamWaitValue64_v2_ptsz),
                                                 CULVERT_ID(cuStreamSynchronize),
                                                 CULVERT_ID(cuStreamSynchronize_ptsz),
                                                 CULVERT_ID(cuStreamQuery),
                                                 CULVERT_ID(cuStreamQuery_ptsz),
                                                 CULVERT_ID(cuEventSynchronize),
                                                 CULVERT_ID(cuEventQuery),
                                                 CULVERT_ID(cuCtxSynchronize),
                                                 CULVERT_ID(cuCtxSynchronize_v2),
                                                 CULVERT_ID(cuMemcpyDtoH_v2),
                                                 CULVERT_ID(cuMemcpyDtoH_v2_ptds),
                                                 CULVERT_ID(cuMemcpyHtoD_v2),
                                                 CULVERT_ID(cuMemcpyHtoD_v2_ptds),
                                                 CULVERT_ID(cuMemcpy),
                                                 CULVERT_ID(cuMemcpy_ptds),
                                                 CULVERT_ID(cuMemcpyDtoHAsync_v2),
                                                 CULVERT_ID(cuMemcpyDtoHAsync_v2_ptsz),
                                                 CULVERT_ID(cuLaunchKernel),
                                                 CULVERT_ID(cuLaunchKernel_ptsz),
                                                 CULVERT_ID(cuLaunchKernelEx),
                                                 CULVERT_ID(cuLaunchKernelEx_ptsz),
                                                 CULVERT_ID(cuLaunchCooperativeKernel),
                                                 CULVERT_ID(cuLaunchCooperativeKernel_ptsz),
                                                 CULVERT_ID(cuGraphLaunch),
                                                 CULVERT_ID(cuGraphLaunch_ptsz),
                                                 CULVERT_ID(cuLaunchHostFunc),
                                                 CULVERT_ID(cuLaunchHostFunc_ptsz),
                                                 CULVERT_ID(cuMemcpyHtoDAsync_v2),
                                                 CULVERT_ID(cuMemcpyHtoDAsync_v2_ptsz),
                                                 CULVERT_ID(cuMemcpyDtoDAsync_v2),
                                                 CULVERT_ID(cuMemcpyDtoDAsync_v2_ptsz),
                                                 CULVERT_ID(cuMemsetD8Async),
                                                 CULVERT_ID(cuMemsetD8Async_ptsz),
                                                 CULVERT_ID(cuMemsetD32Async),
                                                 CULVERT_ID(cuMemsetD32Async_ptsz)};
#undef CULVERT_ID
  for (const RawCall& call : raw_calls) {
    CAPTURE(call.name);
    CHECK(ids.at(call.name) == call.id);
    CHECK(contains(call.name, "_pt") == call.is_per_thread);
  }
}

}  // namespace
}  // namespace testing
#endif

#pragma once

#include <culvert/core/check.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<void> check(cudaError_t status, const char* operation, Location where) {
  if (status == cudaSuccess) return {};
  if (cudaPeekAtLastError() == status) static_cast<void>(cudaGetLastError());
  return Error{status, operation, detail::is_sticky(status) ? detail::explain(status) : "", where};
}

CULVERT_DETAIL_BODY Result<void> check(CUresult status, const char* operation, Location where) {
  if (status == CUDA_SUCCESS) return {};
  const cudaError_t code = detail::to_runtime(status);
  return Error{code, operation, detail::is_sticky(code) ? detail::explain(code) : "", where};
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE

#pragma once

/// @file
/// cuSPARSE handles and statuses. Link `CUDA::cusparse`.

#include <culvert/interop/detail/math/library_handle.hpp>

#include <cusparse.h>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Turns a cuSPARSE status into a `Result`:
/// `CULVERT_TRY(check(cusparseSpMV(...), "cusparseSpMV"))`. The error has the nearest CUDA code,
/// and its cause names the status.
inline Result<void> check(cusparseStatus_t status, const char* operation = "a cuSPARSE call",
                          Location where = Location::current()) {
  cudaError_t code = cudaErrorUnknown;
  switch (status) {
    case CUSPARSE_STATUS_SUCCESS: return {};
    case CUSPARSE_STATUS_NOT_INITIALIZED: code = cudaErrorInitializationError; break;
    case CUSPARSE_STATUS_ALLOC_FAILED: code = cudaErrorMemoryAllocation; break;
    case CUSPARSE_STATUS_ZERO_PIVOT:
    case CUSPARSE_STATUS_INVALID_VALUE: code = cudaErrorInvalidValue; break;
    case CUSPARSE_STATUS_ARCH_MISMATCH:
    case CUSPARSE_STATUS_MATRIX_TYPE_NOT_SUPPORTED:
    case CUSPARSE_STATUS_NOT_SUPPORTED: code = cudaErrorNotSupported; break;
    default: break;
  }
  return detail::Call{operation, where}.fail(
      code, {cusparseGetErrorString(status), " (", cusparseGetErrorName(status), ")"});
}

namespace detail {

struct Cusparse {
  static Result<Cusparse> create(const Resources& resources, const StreamRef& /*setup*/) {
    Cusparse made;
    cusparseHandle_t raw = nullptr;
    CULVERT_DETAIL_TRY(blame_memory(culvert::check(cusparseCreate(&raw), "cusparseCreate")));
    made.handle.reset(raw);
    CULVERT_DETAIL_TRY(
        check(cusparseSetStream(raw, resources.stream().native()), "cusparseSetStream"));
    return made;
  }

  LibraryHandle<cusparseHandle_t, cusparseDestroy> handle;
};

}  // namespace detail

/// The cuSPARSE handle of `resources`, bound to its stream; see `Resources::handle`.
/// Do not destroy it.
inline Result<cusparseHandle_t> cusparse_handle(const Resources& resources,
                                                Location where = Location::current()) {
  CULVERT_DETAIL_ASSIGN(auto* const cusparse,
                        detail::library_handle<detail::Cusparse>(resources, where));
  return cusparse->handle.get();
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

/// @file
/// cuSPARSE handles and statuses. Link `CUDA::cusparse`.

#include <culvert/interop/detail/math/library_handle.hpp>
#include <culvert/interop/detail/math/stream_binding.hpp>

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

inline Result<void> set_cusparse_stream(cusparseHandle_t handle, CUstream stream) {
  return culvert::check(cusparseSetStream(handle, stream), "cusparseSetStream");
}

struct Cusparse {
  using Bound = PlainBinding<cusparseHandle_t, set_cusparse_stream, cusparseGetStream>;

  static Result<Cusparse> create(const Resources& resources, const StreamRef& /*setup*/) {
    Cusparse made;
    cusparseHandle_t raw = nullptr;
    CULVERT_DETAIL_TRY(blame_memory(culvert::check(cusparseCreate(&raw), "cusparseCreate")));
    made.handle.reset(raw);
    made.binding = std::make_unique<Bound>(raw, resources);
    CULVERT_DETAIL_TRY(made.binding->open());
    return made;
  }

  LibraryHandle<cusparseHandle_t, cusparseDestroy> handle;
  std::unique_ptr<Bound> binding;
};

}  // namespace detail

/// The cuSPARSE handle of `resources`; see `Resources::handle`. It is bound to the main stream, but
/// follows the target of an `enqueue` that is given it. Do not destroy it, or set its stream.
inline Result<cusparseHandle_t> cusparse_handle(const Resources& resources,
                                                Location where = Location::current()) {
  CULVERT_DETAIL_ASSIGN(auto* const cusparse,
                        detail::library_handle<detail::Cusparse>(resources, where));
  return cusparse->handle.get();
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

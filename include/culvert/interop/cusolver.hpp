#pragma once

/// @file
/// Dense cuSOLVER handles, and cuSOLVER's statuses. Link `CUDA::cusolver`.

#include <culvert/interop/detail/math/library_handle.hpp>
#include <culvert/interop/detail/math/stream_binding.hpp>

#include <cusolverDn.h>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Turns a cuSOLVER status into a `Result`:
/// `CULVERT_TRY(check(cusolverDnSpotrf(...), "cusolverDnSpotrf"))`. The error has the nearest CUDA
/// code, and its cause names the status. A singular matrix usually gives no failing status: read
/// the call's `info` for that.
inline Result<void> check(cusolverStatus_t status, const char* operation = "a cuSOLVER call",
                          Location where = Location::current()) {
  const auto fail = [&](cudaError_t code, const char* cause, const char* name) {
    return detail::Call{operation, where}.fail(code, {cause, " (CUSOLVER_STATUS_", name, ")"});
  };
  switch (status) {
    case CUSOLVER_STATUS_SUCCESS: return {};
    case CUSOLVER_STATUS_NOT_INITIALIZED:
      return fail(cudaErrorInitializationError, "the library is not set up", "NOT_INITIALIZED");
    case CUSOLVER_STATUS_ALLOC_FAILED:
      return fail(cudaErrorMemoryAllocation, "the library ran out of memory", "ALLOC_FAILED");
    case CUSOLVER_STATUS_INVALID_VALUE:
      return fail(cudaErrorInvalidValue, "a parameter is invalid", "INVALID_VALUE");
    case CUSOLVER_STATUS_INVALID_WORKSPACE:
      return fail(cudaErrorInvalidValue, "the workspace is invalid", "INVALID_WORKSPACE");
    case CUSOLVER_STATUS_ZERO_PIVOT:
      return fail(cudaErrorInvalidValue, "a pivot is zero", "ZERO_PIVOT");
    case CUSOLVER_STATUS_IRS_MATRIX_SINGULAR:
      return fail(cudaErrorInvalidValue, "the matrix is singular", "IRS_MATRIX_SINGULAR");
    case CUSOLVER_STATUS_ARCH_MISMATCH:
      return fail(cudaErrorNotSupported, "this GPU lacks a feature", "ARCH_MISMATCH");
    case CUSOLVER_STATUS_MATRIX_TYPE_NOT_SUPPORTED:
      return fail(cudaErrorNotSupported, "wrong type of matrix", "MATRIX_TYPE_NOT_SUPPORTED");
    case CUSOLVER_STATUS_NOT_SUPPORTED:
      return fail(cudaErrorNotSupported, "these parameters are not supported", "NOT_SUPPORTED");
    case CUSOLVER_STATUS_EXECUTION_FAILED:
      return fail(cudaErrorUnknown, "a kernel did not run", "EXECUTION_FAILED");
    case CUSOLVER_STATUS_INTERNAL_ERROR:
      return fail(cudaErrorUnknown, "a step inside the library failed", "INTERNAL_ERROR");
    default:
      return detail::Call{operation, where}.fail(
          cudaErrorUnknown, {"cusolverStatus_t ", static_cast<int>(status), " was returned"});
  }
}

namespace detail {

inline Result<void> set_cusolver_stream(cusolverDnHandle_t handle, CUstream stream) {
  return culvert::check(cusolverDnSetStream(handle, stream), "cusolverDnSetStream");
}

struct Cusolver {
  using Bound = PlainBinding<cusolverDnHandle_t, set_cusolver_stream, cusolverDnGetStream>;

  static Result<Cusolver> create(const Resources& resources, const StreamRef& /*setup*/) {
    Cusolver made;
    cusolverDnHandle_t raw = nullptr;
    CULVERT_DETAIL_TRY(blame_memory(culvert::check(cusolverDnCreate(&raw), "cusolverDnCreate")));
    made.handle.reset(raw);
    made.binding = std::make_unique<Bound>(raw, resources);
    CULVERT_DETAIL_TRY(made.binding->open());
    return made;
  }

  LibraryHandle<cusolverDnHandle_t, cusolverDnDestroy> handle;
  std::unique_ptr<Bound> binding;
};

}  // namespace detail

/// The dense cuSOLVER handle of `resources`; see `Resources::handle`. It is bound to the main
/// stream, but follows the target of an `enqueue` that is given it. Do not destroy it, or set its
/// stream.
inline Result<cusolverDnHandle_t> cusolver_dense_handle(const Resources& resources,
                                                        Location where = Location::current()) {
  CULVERT_DETAIL_ASSIGN(auto* const cusolver,
                        detail::library_handle<detail::Cusolver>(resources, where));
  return cusolver->handle.get();
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

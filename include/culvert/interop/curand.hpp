#pragma once

/// @file
/// cuRAND generators and statuses. Link `CUDA::curand`.

#include <culvert/interop/detail/between_captures.hpp>
#include <culvert/interop/detail/math/library_handle.hpp>
#include <culvert/stream/foreign_handle.hpp>

#include <curand.h>

#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Turns a cuRAND status into a `Result`. The error has the nearest CUDA code, and its cause names
/// the status.
inline Result<void> check(curandStatus_t status, const char* operation = "a cuRAND call",
                          Location where = Location::current()) {
  const auto fail = [&](cudaError_t code, const char* cause, const char* name) {
    return detail::Call{operation, where}.fail(code, {cause, " (CURAND_STATUS_", name, ")"});
  };
  switch (status) {
    case CURAND_STATUS_SUCCESS: return {};
    case CURAND_STATUS_NOT_INITIALIZED:
      return fail(cudaErrorInvalidResourceHandle, "there is no such generator", "NOT_INITIALIZED");
    case CURAND_STATUS_ALLOCATION_FAILED:
      return fail(cudaErrorMemoryAllocation, "out of memory", "ALLOCATION_FAILED");
    case CURAND_STATUS_TYPE_ERROR:
      return fail(cudaErrorInvalidValue, "the wrong type of generator", "TYPE_ERROR");
    case CURAND_STATUS_OUT_OF_RANGE:
      return fail(cudaErrorInvalidValue, "an argument is out of range", "OUT_OF_RANGE");
    case CURAND_STATUS_LENGTH_NOT_MULTIPLE:
      return fail(cudaErrorInvalidValue, "the length must be even, or a multiple of the dimensions",
                  "LENGTH_NOT_MULTIPLE");
    case CURAND_STATUS_LAUNCH_FAILURE:
      return fail(cudaErrorUnknown, "a launch failed", "LAUNCH_FAILURE");
    case CURAND_STATUS_PREEXISTING_FAILURE:
      return fail(cudaErrorUnknown, "an earlier call failed", "PREEXISTING_FAILURE");
    case CURAND_STATUS_INITIALIZATION_FAILED:
      return fail(cudaErrorInitializationError, "cuRAND could not start", "INITIALIZATION_FAILED");
    case CURAND_STATUS_ARCH_MISMATCH:
      return fail(cudaErrorNotSupported, "this GPU is not supported", "ARCH_MISMATCH");
    default:
      return detail::Call{operation, where}.fail(cudaErrorUnknown,
                                                 {"cuRAND's status ", static_cast<int>(status)});
  }
}

namespace detail {

/// Makes a generator's state, which its first use would do otherwise. The context of `resources` is
/// current.
inline Result<void> generate_seeds(const Resources& resources, const Call& call,
                                   FunctionRef<Result<curandGenerator_t>()> prepare) {
  return between_captures(resources, "seeding a generator", call, [&]() -> Result<void> {
    CULVERT_DETAIL_ASSIGN(auto* const generator, prepare());
    return blame_memory(
        culvert::check(curandGenerateSeeds(generator), "curandGenerateSeeds", call.where));
  });
}

template <curandRngType_t Type>
struct Curand {
  static constexpr auto release_mode = ReleaseMode::when_idle;  // `generator` defers its own.

  static Result<Curand> create(const Resources& resources, const StreamRef& /*setup*/) {
    Curand made;
    CULVERT_DETAIL_TRY(detail::generate_seeds(
        resources, {"curand_generator", Location::current()}, [&]() -> Result<curandGenerator_t> {
          curandGenerator_t raw = nullptr;
          CULVERT_DETAIL_TRY(
              culvert::check(curandCreateGenerator(&raw, Type), "curandCreateGenerator"));
          CULVERT_DETAIL_ASSIGN(
              made.generator, ForeignHandle<curandGenerator_t>::adopt(raw, curandDestroyGenerator));
          CULVERT_DETAIL_TRY(
              culvert::check(curandSetStream(raw, resources.stream().native()), "curandSetStream"));
          return raw;
        }));
    return made;
  }

  ForeignHandle<curandGenerator_t> generator;
};

}  // namespace detail

/// The generator of that type of `resources`, bound to its stream and seeded with cuRAND's default;
/// see `Resources::handle`. Generating with the default type can be captured. But the first call
/// waits for running kernels and for other threads' captures, and is refused in a capture.
template <curandRngType_t Type = CURAND_RNG_PSEUDO_DEFAULT>
Result<curandGenerator_t> curand_generator(const Resources& resources,
                                           Location where = Location::current()) {
  CULVERT_DETAIL_ASSIGN(auto* const curand,
                        detail::library_handle<detail::Curand<Type>>(resources, where));
  return curand->generator.native();
}

/// Starts the sequence of that generator again, from `seed`. It waits for running kernels and for
/// other threads' captures, and is refused in a capture, which stays valid. After a raw call that
/// seeds, the next generation would ruin those captures instead.
template <curandRngType_t Type = CURAND_RNG_PSEUDO_DEFAULT>
Result<void> seed_curand(const Resources& resources, std::uint64_t seed,
                         Location where = Location::current()) {
  const detail::Call call{"seed_curand", where};
  detail::StreamAccess access{detail::Internals::sink(resources), call};
  CULVERT_DETAIL_TRY(access.open_outside_capture());
  CULVERT_DETAIL_ASSIGN(auto* const generator, culvert::curand_generator<Type>(resources, where));
  return detail::generate_seeds(resources, call, [&]() -> Result<curandGenerator_t> {
    CULVERT_DETAIL_TRY(
        culvert::check(curandSetPseudoRandomGeneratorSeed(generator, seed), call.operation, where));
    // Some types have no offset.
    static_cast<void>(curandSetGeneratorOffset(generator, 0));
    return generator;
  });
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

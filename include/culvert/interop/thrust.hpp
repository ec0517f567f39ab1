#pragma once

/// @file
/// Thrust and CUB algorithms on Culvert's streams, buffers and pools. Needs exceptions.

#include <culvert/core/check.hpp>
#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/interop/detail/raw_memory.hpp>
#include <culvert/memory/detail/transfer/box.hpp>
#include <culvert/stream/enqueue.hpp>

#include <thrust/device_ptr.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/permutation_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <thrust/system/cuda/error.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>
#include <cuda/std/utility>

#include <concepts>
#include <initializer_list>
#include <memory>
#include <type_traits>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// A buffer's elements as Thrust's iterators. Valid inside the `with_thrust` that made it.
template <class T>
class ThrustRange {
 public:
  /// @name As in std::span
  /// @{
  [[nodiscard]] thrust::device_ptr<T> begin() const { return thrust::device_ptr<T>{span_.begin()}; }
  [[nodiscard]] thrust::device_ptr<T> end() const { return thrust::device_ptr<T>{span_.end()}; }
  [[nodiscard]] std::size_t size() const noexcept { return span_.size(); }
  /// @}

 private:
  friend class ThrustPolicy;
  friend std::string culvert_describe(const ThrustRange& range) {
    return "ThrustRange(" + to_string(range.span_) + ")";
  }
  explicit ThrustRange(Span<T> span) noexcept : span_(span) {}

  Span<T> span_;
};

namespace detail {

/// How many elements lie between the start of a box and its nth.
struct BoxOffset {
  CULVERT_DETAIL_HOST_DEVICE std::ptrdiff_t operator()(std::ptrdiff_t n) const noexcept {
    const std::ptrdiff_t row = n / width;
    return row / height * slice_pitch + row % height * pitch + n % width;
  }

  std::ptrdiff_t width;
  std::ptrdiff_t height;
  std::ptrdiff_t pitch;
  std::ptrdiff_t slice_pitch;
};

}  // namespace detail

/// The elements of rows or a box as Thrust's iterators, which skip the gaps. Valid inside the
/// `with_thrust` that made it.
template <class T>
class ThrustBoxRange {
 public:
  /// @name As in std::span
  /// @{
  [[nodiscard]] auto begin() const {
    return thrust::make_permutation_iterator(
        thrust::device_ptr<T>{data_},
        thrust::make_transform_iterator(thrust::counting_iterator<std::ptrdiff_t>{0}, offset_));
  }
  [[nodiscard]] auto end() const { return begin() + static_cast<std::ptrdiff_t>(size_); }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// @}

 private:
  friend class ThrustPolicy;
  friend std::string culvert_describe(const ThrustBoxRange& range) {
    return detail::text({"ThrustBoxRange(", range.size_, " elements at ",
                         static_cast<const void*>(range.data_), ")"});
  }

  explicit ThrustBoxRange(const detail::Box& box) noexcept
      : data_(static_cast<T*>(const_cast<void*>(box.data))),
        size_(box.width * box.height * box.depth),
        offset_{static_cast<std::ptrdiff_t>(box.width), static_cast<std::ptrdiff_t>(box.height),
                static_cast<std::ptrdiff_t>(box.pitch / sizeof(T)),
                static_cast<std::ptrdiff_t>(box.slice_pitch / sizeof(T))} {}

  T* data_;
  std::size_t size_;
  detail::BoxOffset offset_;
};

namespace detail {

/// What the calls of another library need around them.
struct LibraryScope {
  Enqueue& enqueue;
  cudaStream_t stream;
  RawMemory memory;
  Call call;

  [[nodiscard]] Target target() const noexcept { return {enqueue, call.where}; }
};

}  // namespace detail

/// The execution policy that `with_thrust` hands to its body, and that must not outlast it.
/// Like `thrust::cuda::par_nosync`, it blocks only where an algorithm gives the host an answer.
class ThrustPolicy : public thrust::cuda::execution_policy<ThrustPolicy> {
 public:
  /// The elements of a buffer or a span, which is admitted as in an `Enqueue`: as read if its
  /// elements are const, and otherwise as written. A failure here ends `with_thrust` with an error.
  template <detail::MemoryOrResult M>
  [[nodiscard]] ThrustRange<detail::ElementOf<M>> range(
      M&& memory, Location where = Location::current()) const {
    using T = detail::ElementOf<M>;
    const Span<T> span = detail::span_of(memory);
    admit(detail::use_of(span, std::is_const_v<T> ? Access::read : Access::write), where).value();
    return ThrustRange<T>{span};
  }

  /// The same for rows or a box, whose pitches must be whole elements.
  template <detail::MemoryOrResult M>
    requires detail::Shaped<M>
  [[nodiscard]] ThrustBoxRange<detail::BoxElement<M>> range(
      M&& memory, Location where = Location::current()) const {
    using T = detail::BoxElement<M>;
    const detail::Box box = detail::box_of(memory);
    Use use = box.use(std::is_const_v<T> ? Access::read : Access::write);
    use.number = detail::float_kind_of<std::remove_const_t<T>>;
    admit(use, where).value();
    if ((box.height > 1 && box.pitch % sizeof(T) != 0) ||
        (box.depth > 1 && box.slice_pitch % sizeof(T) != 0)) {
      Result<void>{detail::Call{"ThrustPolicy::range", where}.invalid(
                       {"pitches of ", box.pitch, " and ", box.slice_pitch,
                        " bytes are not both multiples of ", sizeof(T)})}
          .value();
    }
    return ThrustBoxRange<T>{box};
  }

  /// For admitting what a functor reaches through raw pointers, and for Culvert's own calls.
  [[nodiscard]] Enqueue& scope() const noexcept { return scope_->enqueue; }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const ThrustPolicy& policy) {
    return "ThrustPolicy(" + to_string(policy.scope()) + ")";
  }

  explicit ThrustPolicy(const detail::LibraryScope& open) noexcept : scope_(&open) {}

  Result<void> admit(const Use& use, Location where) const {
    CULVERT_DETAIL_TRY(scope().admit(use, where));
    if (use.owner == nullptr || use.owner->residence != detail::Residence::pageable) return {};
    return detail::Call{"ThrustPolicy::range", where}.invalid(
        {"the buffer is pageable host memory, which a kernel cannot reach"});
  }

  // Thrust's customization points, which it also compiles for the device.
  friend CULVERT_DETAIL_HOST_DEVICE cudaStream_t get_stream(ThrustPolicy& policy) {
    return policy.scope_->stream;
  }
  friend CULVERT_DETAIL_HOST_DEVICE bool must_perform_optional_stream_synchronization(
      ThrustPolicy& /*policy*/) {
    return false;
  }
  // It must not throw: Thrust 2 calls it after a copy on the device, and ignores the result.
  friend CULVERT_DETAIL_HOST_DEVICE cudaError_t
  synchronize_stream([[maybe_unused]] ThrustPolicy& policy) {
#if defined(__CUDA_ARCH__)
    return cudaErrorNotSupported;
#else
    const Result<void> done =
        detail::synchronize(detail::Internals::sink(policy.scope()), policy.scope_->call);
    return done ? cudaSuccess : done.error().code();
#endif
  }
  template <class T>
  friend ::cuda::std::pair<T*, std::ptrdiff_t> get_temporary_buffer(ThrustPolicy& policy,
                                                                    std::ptrdiff_t count) {
    const detail::LibraryScope& scope = *policy.scope_;
    void* const memory = detail::or_bad_alloc(scope.memory.allocate(
        scope.target(), detail::byte_size(count, sizeof(T), scope.call).value(), scope.call));
    return {static_cast<T*>(memory), count};
  }
  template <class Pointer>
  friend void return_temporary_buffer(ThrustPolicy& policy, Pointer pointer, std::ptrdiff_t count) {
    auto* const memory = thrust::raw_pointer_cast(pointer);
    policy.scope_->memory.deallocate(policy.scope_->target(), memory,
                                     static_cast<std::size_t>(count) * sizeof(*memory));
  }

  const detail::LibraryScope* scope_;
};

namespace detail {

template <class R>
struct ThrustAnswer {
  using type = R;
};
template <class T>
struct ThrustAnswer<Result<T>> {
  using type = T;
};

/// An alias of the whole `Result` would make nvcc spell out a lambda's type in `CULVERT_ASSIGN`.
template <class Body>
using ThrustValue = typename ThrustAnswer<
    std::remove_cvref_t<std::invoke_result_t<Body&, const ThrustPolicy&>>>::type;

/// Runs `body(const LibraryScope&)` in an `Enqueue`, on the stream's device. If it fails or throws,
/// the target's capture fails too, since that may hold half of the work.
template <class R, class Body>
R in_library_scope(const CallTarget& target, std::span<const Use> uses,
                   std::shared_ptr<MemoryResource> resource, const Call& call, Body&& body) {
  const auto run = [&]() -> R {
    CULVERT_DETAIL_ASSIGN(Enqueue enqueue, Enqueue::begin(target, uses));
    StreamAccess access{Internals::sink(target), call};
    CULVERT_DETAIL_TRY(access.open());
    if (access.context == nullptr) return call.fail(cudaErrorStreamCaptureInvalidated);
    if (!resource) {
      CULVERT_DETAIL_ASSIGN(resource,
                            default_resource(MemoryKind::device, access.context->device, call));
    } else if (resource->kind() == MemoryKind::host) {
      return call.invalid({"the resource gives pageable host memory, which a kernel cannot reach"});
    }
    R outcome =
        body(LibraryScope{enqueue, enqueue.native(), {std::move(resource), access.context}, call});
    if (outcome) CULVERT_DETAIL_TRY(enqueue.end(call.where));
    return outcome;
  };
  try {
    R outcome = run();
    if (!outcome) refuse(target, outcome.error());
    return outcome;
  } catch (...) {
    refuse(target, call.fail(cudaErrorUnknown, {"its body threw an exception"}));
    throw;
  }
}

CULVERT_DETAIL_COLD inline Error explain_thrust(const thrust::system_error& thrown,
                                                const Call& call) {
  const auto code = thrown.code().category() == thrust::cuda_category()
                        ? static_cast<cudaError_t>(thrown.code().value())
                        : cudaErrorUnknown;
  if (code != cudaErrorStreamCaptureUnsupported) return call.fail(code, {thrown.what()});
  return call.refused_in_capture(
      text({"this algorithm gives the host an answer, so it must wait for the GPU; CUB's leaves "
            "the answer on the device (",
            thrown.what(), ")"})
          .c_str());
}

}  // namespace detail

/// Calls `body(const ThrustPolicy&)`, whose algorithms run on `target` and take their temporary
/// memory from `resource`, or the default one. Gives what `body` returns; Thrust's exceptions and
/// those of `Result::value` become errors, and others pass through.
///
/// Algorithms that give the host no answer (`sort`, `transform`, the scans) do not block and can be
/// captured; the graph then keeps their temporary memory. The others (`reduce`, `copy_if`) block,
/// and fail a capture.
///
/// Thrust's copies to or from the host, and dereferencing an iterator on the host, invalidate a
/// capture. Use `copy` there.
template <std::invocable<const ThrustPolicy&> Body>
Result<detail::ThrustValue<Body>> with_thrust(const CallTarget& target, Body&& body,
                                              std::shared_ptr<MemoryResource> resource = {}) {
  using R = Result<detail::ThrustValue<Body>>;
  const auto run = [&](const detail::LibraryScope& scope) -> R {
    const auto policy = detail::Internals::make<ThrustPolicy>(scope);
    try {
      if constexpr (std::is_void_v<typename R::value_type>) {
        return detail::run_body(body, policy);
      } else {
        return body(policy);
      }
    } catch (const thrust::system_error& thrown) {
      return detail::explain_thrust(thrown, scope.call);
    } catch (const detail::BadAllocation& thrown) {
      return thrown.error;
    } catch (const BadResultAccess<>& thrown) {
      return thrown.error();
    }
  };
  return detail::in_library_scope<R>(target, {}, std::move(resource),
                                     {"with_thrust", target.location()}, run);
}

/// Runs one CUB device algorithm on `target`, with `uses` admitted as in an `Enqueue`.
///
/// `algorithm(void* storage, std::size_t& bytes, cudaStream_t)` returns CUB's status, and is called
/// twice: for the size of its temporary storage, and then with that much from `resource`, or the
/// default one. Does not block. In a capture the graph keeps the storage.
template <class Algorithm>
  requires std::is_invocable_r_v<cudaError_t, Algorithm&, void*, std::size_t&, cudaStream_t>
Result<void> with_cub(const CallTarget& target, std::initializer_list<Use> uses,
                      Algorithm&& algorithm, std::shared_ptr<MemoryResource> resource = {}) {
  const auto run = [&](const detail::LibraryScope& scope) -> Result<void> {
    const detail::Call& call = scope.call;
    std::size_t bytes = 0;
    CULVERT_DETAIL_TRY(culvert::check(algorithm(static_cast<void*>(nullptr), bytes, scope.stream),
                                      call.operation, call.where));
    const std::size_t size = bytes != 0 ? bytes : 1;  // With null storage CUB only gives the size.
    CULVERT_DETAIL_ASSIGN(void* const memory, scope.memory.allocate(scope.target(), size, call));
    const detail::ScopeExit release{[&] { scope.memory.deallocate(scope.target(), memory, size); }};
    return culvert::check(algorithm(static_cast<void*>(memory), bytes, scope.stream),
                          call.operation, call.where);
  };
  return detail::in_library_scope<Result<void>>(target, {uses.begin(), uses.size()},
                                                std::move(resource),
                                                {"with_cub", target.location()}, run);
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

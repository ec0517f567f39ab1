#pragma once

/// @file
/// Buffers to and from PyTorch, CuPy, JAX and whatever else speaks DLPack, without a copy.
///
/// Include the DLPack header that you have, such as `<dlpack/dlpack.h>` or `<ATen/dlpack.h>`. The
/// functions take its `DLManagedTensorVersioned` or its `DLManagedTensor`.

#include <culvert/memory/detail/sharing/loan.hpp>
#include <culvert/memory/detail/transfer/box.hpp>

#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

template <class T>
concept ManagedTensor = requires(T& tensor) {
  tensor.dl_tensor.byte_offset;
  tensor.manager_ctx;
  tensor.deleter(&tensor);
};

template <class T>
concept VersionedTensor = requires(T& tensor) { tensor.version.minor; };

/// The standard library's, CCCL's or Thrust's.
template <class T>
concept ComplexNumber =
    std::is_floating_point_v<typename T::value_type> &&
    sizeof(T) == 2 * sizeof(typename T::value_type) && requires(const T& number) { number.imag(); };

inline constexpr std::uint64_t dlpack_read_only = 1;

/// The `DLDataTypeCode` of `T`.
template <class T>
constexpr std::uint8_t dlpack_code() noexcept {
  constexpr bool is_real =
      std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, __half>;
  constexpr bool is_brain = std::is_same_v<T, __nv_bfloat16>;
  constexpr bool is_complex = ComplexNumber<T>;
  static_assert(
      std::is_integral_v<T> || std::is_same_v<T, std::byte> || is_real || is_brain || is_complex,
      "culvert: DLPack has no type for these elements: view them as numbers with "
      "Span::as");
  if (is_real) return 2;
  if (is_brain) return 4;
  if (is_complex) return 5;
  if (std::is_same_v<T, bool>) return 6;
  return std::is_signed_v<T> ? 0 : 1;
}

inline std::string describe_dlpack_type(unsigned code, unsigned bits, unsigned lanes) {
  constexpr const char* names[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  return text({code < std::size(names) ? text({names[code]}) : text({"type ", code, " of bits: "}),
               bits, lanes != 1 ? text({" x ", lanes}) : ""});
}

/// The `DLDeviceType`.
constexpr int dlpack_device(Residence residence) noexcept {
  if (residence == Residence::device) return 2;
  if (residence == Residence::pinned) return 3;
  return residence == Residence::managed ? 13 : 1;
}

template <class Managed>
struct LentTensor {
  Loan loan;
  Managed managed{};
  std::int64_t shape[3]{};
  std::int64_t strides[3]{};
};

/// The elements of a tensor that has no gaps and is in row-major order.
inline Result<std::size_t> count_dense(int axes, const std::int64_t* shape,
                                       const std::int64_t* strides, const Call& call) {
  if (axes < 0 || (axes != 0 && shape == nullptr))
    return call.invalid(
        {"the tensor has ", axes, " axes, and its shape is at ", static_cast<const void*>(shape)});
  std::size_t count = 1;
  for (int axis = 0; axis < axes; ++axis) {
    CULVERT_DETAIL_TRY(detail::byte_size(shape[axis], count != 0 ? count : 1, call));
    count *= static_cast<std::size_t>(shape[axis]);
  }
  std::int64_t dense = 1;
  for (int axis = axes; count != 0 && strides != nullptr && axis-- != 0;) {
    if (shape[axis] != 1 && strides[axis] != dense) {
      return call.invalid({"the tensor is not contiguous: axis ", axis, " has a stride of ",
                           strides[axis], " elements instead of ", dense});
    }
    dense *= shape[axis];
  }
  return count;
}

}  // namespace detail

/// Lends a buffer or a span of one, two or three axes as a `Managed` tensor, whose last axis is x.
///
/// `consumer` is the stream that the other library will use it on, which is made to wait for the
/// work on `producer`. The memory stays until the tensor's deleter has run and the work that
/// any stream had by then is done. The deleter counts as a call on `consumer`, so a borrowed one
/// must outlast the tensor. Const elements are flagged read-only, which needs a versioned tensor.
template <detail::ManagedTensor Managed, detail::MemoryOrResult Source>
Result<Managed*> to_dlpack(const Target& producer, Source&& source, const Target& consumer) {
  using T = detail::BoxElement<Source>;
  static_assert(detail::VersionedTensor<Managed> || !std::is_const_v<T>,
                "culvert: only a DLManagedTensorVersioned can say that its elements are const");
  const detail::Call call{"to_dlpack", producer.location()};
  const detail::Box box = detail::box_of(source);
  const Use use = box.use(Access::keep);
  if (box.pitch % sizeof(T) != 0 || box.slice_pitch % sizeof(T) != 0) {
    return call.invalid({"DLPack counts strides in elements, and pitches of ", box.pitch, " and ",
                         box.slice_pitch, " bytes are not both multiples of ", sizeof(T)});
  }
  CULVERT_DETAIL_ASSIGN(detail::Loan loan, detail::Loan::begin(producer, consumer, use, call));
  CULVERT_DETAIL_ASSIGN(const detail::Residence residence, detail::residence_of(use, call));
  detail::pin_this_library();

  using Lent = detail::LentTensor<Managed>;
  auto* const lent = new Lent{std::move(loan)};
  constexpr int axes = detail::Solid<Source> ? 3 : detail::PitchedReference<Source> ? 2 : 1;
  const std::size_t sides[] = {box.width, box.height, box.depth};
  const std::size_t pitches[] = {sizeof(T), box.pitch, box.slice_pitch};
  for (int axis = 0; axis < axes; ++axis) {
    lent->shape[axes - 1 - axis] = static_cast<std::int64_t>(sides[axis]);
    lent->strides[axes - 1 - axis] = static_cast<std::int64_t>(pitches[axis] / sizeof(T));
  }
  auto& tensor = lent->managed.dl_tensor;
  tensor.data = box.empty() ? nullptr : const_cast<void*>(box.data);
  tensor.device = {
      static_cast<decltype(tensor.device.device_type)>(detail::dlpack_device(residence)),
      residence == detail::Residence::device ? lent->loan.device() : 0};
  tensor.ndim = axes;
  tensor.dtype = {detail::dlpack_code<std::remove_const_t<T>>(), sizeof(T) * 8, 1};
  tensor.shape = lent->shape;
  tensor.strides = lent->strides;
  if constexpr (detail::VersionedTensor<Managed>) {
    lent->managed.version = {1, 0};
    if (std::is_const_v<T>) lent->managed.flags = detail::dlpack_read_only;
  }
  lent->managed.manager_ctx = lent;
  lent->managed.deleter = [](Managed* self) {
    auto* const ended = static_cast<Lent*>(self->manager_ctx);
    ended->loan.end();
    delete ended;
  };
  return &lent->managed;
}

/// Takes a contiguous, writable tensor of any shape over, as a flat buffer of `Kind`.
///
/// `ready` is the stream that the producer was asked to order it on. Its first use on another
/// stream waits for that. The tensor's deleter runs once the GPU is done with the buffer, as `mode`
/// says. After an error the tensor is still the caller's.
template <class T, MemoryKind Kind = MemoryKind::device, detail::ManagedTensor Managed>
Result<BasicBuffer<T, Kind>> from_dlpack(const Target& ready, Managed* managed,
                                         ReleaseMode mode = ReleaseMode::when_idle) {
  const detail::Call call{"from_dlpack", ready.location()};
  if (managed == nullptr) return call.invalid({"the tensor is null"});
  if constexpr (detail::VersionedTensor<Managed>) {
    const auto [first, second] = managed->version;
    if (first != 1)
      return call.invalid({"the tensor is of DLPack ", first, ".", second, ", not 1.x"});
    if ((managed->flags & detail::dlpack_read_only) != 0)
      return call.invalid({"the tensor is read-only, and a buffer is not: ask for a copy"});
  }
  const auto& tensor = managed->dl_tensor;
  const auto [code, bits, lanes] = tensor.dtype;
  if (code != detail::dlpack_code<T>() || bits != sizeof(T) * 8 || lanes != 1) {
    return call.invalid({"the tensor holds ", detail::describe_dlpack_type(code, bits, lanes),
                         ", but ",
                         detail::describe_dlpack_type(detail::dlpack_code<T>(), sizeof(T) * 8, 1),
                         " was asked for"});
  }
  const int place = static_cast<int>(tensor.device.device_type);
  const int wanted = detail::dlpack_device(detail::residence_of(Kind));
  if (place != wanted) {
    return call.invalid({"the tensor's device type is ", place, ", but that of ", to_string(Kind),
                         " memory is ", wanted});
  }
  CULVERT_DETAIL_ASSIGN(const std::size_t count,
                        detail::count_dense(tensor.ndim, tensor.shape, tensor.strides, call));
  CULVERT_DETAIL_ASSIGN(const std::size_t bytes, detail::byte_size(count, sizeof(T), call));
  void* const data = count == 0
                         ? nullptr
                         : detail::to_pointer(detail::address_of(tensor.data) + tensor.byte_offset);
  if (detail::address_of(data) % alignof(T) != 0) {
    return call.invalid({"the address ", static_cast<const void*>(data),
                         " is not aligned to the element's ", alignof(T), " bytes"});
  }
  CULVERT_DETAIL_ASSIGN(detail::Context* const context,
                        detail::check_adoption(data, bytes, Kind, mode, call));
  CULVERT_DETAIL_ASSIGN(auto ready_fence, detail::await_producer(ready, call));

  // The deleter ends with the block, so that an empty tensor, which has no memory, is ended too.
  const auto end = [](Managed* ended) {
    if (ended->deleter != nullptr) ended->deleter(ended);
  };
  auto keeper = [owned = std::unique_ptr<Managed, decltype(end)>{managed, end}](T*) {};
  auto block = detail::make_block<detail::AdoptedAllocation<T, decltype(keeper)>>(
      context, Kind, mode, std::move(keeper));
  block->data = data;
  block->bytes = bytes;
  block->ready_fence = std::move(ready_fence);
  if (detail::Watcher* const watching = detail::watcher())
    watching->note_buffer({data, bytes, Access::write, block.get()},
                          &detail::Internals::sink(ready), call);
  return detail::Internals::make<BasicBuffer<T, Kind>>(
      detail::Ref<detail::Allocation>{std::move(block)});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

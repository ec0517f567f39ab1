#pragma once

/// @file
/// Buffers to and from PyTorch, CuPy, JAX and whatever else speaks DLPack, without a copy.
///
/// Include the DLPack header that you have, such as `<dlpack/dlpack.h>` or `<ATen/dlpack.h>`. The
/// functions take its `DLManagedTensorVersioned` or its `DLManagedTensor`.

#include <culvert/interop/detail/strides.hpp>
#include <culvert/memory/detail/sharing/imported.hpp>
#include <culvert/memory/detail/sharing/loan.hpp>
#include <culvert/memory/detail/transfer/box.hpp>
#include <culvert/memory/read_only_buffer.hpp>

#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Where a lent tensor says that it lives. The numbers are DLPack's, as in the `dl_device` that a
/// consumer gives `__dlpack__`.
enum class DlpackDevice : unsigned char {
  /// `cuda` for device memory, `cuda_managed` for managed memory, and else `cpu`.
  usual = 0,
  cpu = 1,            ///< For NumPy and PyTorch. Any memory but the device's.
  cuda = 2,           ///< For CuPy and PyTorch. Any memory but pageable.
  cuda_host = 3,      ///< Pinned memory.
  cuda_managed = 13,  ///< Managed memory.
};

/// @cond
inline std::string culvert_describe(DlpackDevice device) {
  if (device == DlpackDevice::cuda_managed) return "cuda_managed";
  constexpr const char* names[] = {"usual", "cpu", "cuda", "cuda_host"};
  return device <= DlpackDevice::cuda_host ? names[static_cast<int>(device)] : "no DlpackDevice";
}
/// @endcond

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

constexpr DlpackDevice usual_device(Residence residence) noexcept {
  if (residence == Residence::device) return DlpackDevice::cuda;
  return residence == Residence::managed ? DlpackDevice::cuda_managed : DlpackDevice::cpu;
}

/// Whether a tensor in such memory may have the `DLDeviceType` `type`.
constexpr bool may_have_type(Residence residence, int type) noexcept {
  const auto is = [type](DlpackDevice device) { return type == static_cast<int>(device); };
  if (is(DlpackDevice::cpu)) return residence != Residence::device;
  if (is(DlpackDevice::cuda)) return residence != Residence::pageable;
  if (is(DlpackDevice::cuda_host)) return residence == Residence::pinned;
  return is(DlpackDevice::cuda_managed) && residence == Residence::managed;
}

/// Settles `device`. A consumer on the host has no stream to wait on, so unless the tensor is for a
/// GPU this blocks until the memory is ready.
inline Result<DlpackDevice> prepare_lending(const CallTarget& producer, Use use,
                                            DlpackDevice device, const Call& call) {
  CULVERT_DETAIL_TRY(load_driver(call));
  CULVERT_DETAIL_ASSIGN(const Residence residence, residence_of(use, call));
  if (device == DlpackDevice::usual) device = usual_device(residence);
  if (use.data != nullptr && !may_have_type(residence, static_cast<int>(device))) {
    constexpr const char* names[] = {"unknown", "device", "pinned", "managed", "pageable"};
    return call.invalid({names[static_cast<int>(residence)],
                         " memory cannot be lent as DlpackDevice::", to_string(device)});
  }
  if (device == DlpackDevice::cuda && residence == Residence::device) return device;
  StreamAccess access{Internals::sink(producer), call};
  CULVERT_DETAIL_TRY(access.sink.check_is_stream(call));
  CULVERT_DETAIL_TRY(access.open());
  // Only an ordered stream waits for others' reads, which the race check must not hold against it.
  if (!access.sink.is_ordered()) use.access = Access::read;
  if (device == DlpackDevice::cuda) {
    if (access.context != nullptr)
      CULVERT_DETAIL_TRY(check_reach({&use, 1}, Accessor::kernel, *access.context, call));
    return device;
  }
  if (access.is_capturing()) {
    return call.refused_in_capture(
        "a consumer on the host would read the tensor at once: lend it as DlpackDevice::cuda");
  }
  CULVERT_DETAIL_TRY(enqueue_on(producer, call.operation,
                                [&](Operation& operation) { return operation.admit({&use, 1}); }));
  CULVERT_DETAIL_TRY(synchronize(access.sink, call));
  return device;
}

/// The sizes and the strides of a tensor, the slowest axis first.
template <std::size_t Most>
struct TensorAxes {
  int count = Most;
  std::int64_t shape[Most + 1]{};
  std::int64_t strides[Most + 1]{};
};

template <class Source>
auto axes_of(Source& source, const Call& call) {
  if constexpr (requires { typename Unwrapped<Source>::mdspan_type; }) {
    using View = typename Unwrapped<Source>::mdspan_type;
    static_assert(View::is_always_strided(), "culvert: DLPack describes only strided layouts");
    TensorAxes<View::rank()> axes;
    if constexpr (View::rank() != 0) {
      const View view = detail::unwrap(source).mdspan();
      for (std::size_t axis = 0; axis != View::rank(); ++axis) {
        axes.shape[axis] = static_cast<std::int64_t>(view.extent(axis));
        axes.strides[axis] = static_cast<std::int64_t>(view.stride(axis));
      }
    }
    return Result<decltype(axes)>{axes};
  } else {
    const Box box = detail::box_of(source);
    const std::size_t size = box.element_size;
    if (box.pitch % size != 0 || box.slice_pitch % size != 0) {
      return Result<TensorAxes<3>>{
          call.invalid({"DLPack counts strides in elements, and pitches of ", box.pitch, " and ",
                        box.slice_pitch, " bytes are not both multiples of ", size})};
    }
    TensorAxes<3> axes{box.axes};
    const std::size_t sides[] = {box.width, box.height, box.depth};
    const std::size_t pitches[] = {size, box.pitch, box.slice_pitch};
    for (int axis = 0; axis < axes.count; ++axis) {
      axes.shape[axes.count - 1 - axis] = static_cast<std::int64_t>(sides[axis]);
      axes.strides[axes.count - 1 - axis] = static_cast<std::int64_t>(pitches[axis] / size);
    }
    return Result<TensorAxes<3>>{axes};
  }
}

template <class Managed, class Axes>
struct LentTensor {
  Loan loan;
  Axes axes;
  Managed managed{};
};

/// What `from_dlpack` gives.
template <class T, MemoryKind Kind>
using TakenTensor =
    std::conditional_t<std::is_const_v<T>, ReadOnlyBuffer<std::remove_const_t<T>, Kind>,
                       typename Imported<std::remove_const_t<T>, Kind>::Owner>;

/// The shape of a tensor, at no address, for an owner with `wanted` axes. With one it must have no
/// gaps.
inline Result<Box> shape_of_tensor(int axes, const std::int64_t* shape, const std::int64_t* strides,
                                   std::size_t element_size, int wanted, const Call& call) {
  if (axes < 0 || (axes != 0 && shape == nullptr))
    return call.invalid(
        {"the tensor has ", axes, " axes, and its shape is at ", static_cast<const void*>(shape)});
  std::size_t count = 1;
  for (int axis = 0; axis < axes; ++axis) {
    CULVERT_DETAIL_TRY(detail::byte_size(shape[axis], count != 0 ? count * element_size : 1, call));
    count *= static_cast<std::size_t>(shape[axis]);
  }
  List<Axis> fastest_first;
  std::size_t dense = 1;
  for (int axis = axes; axis-- != 0;) {
    const auto size = static_cast<std::size_t>(shape[axis]);
    const bool is_free = count == 0 || size == 1 || strides == nullptr;
    const std::int64_t stride = is_free ? static_cast<std::int64_t>(dense) : strides[axis];
    if (stride != static_cast<std::int64_t>(dense) && (wanted == 1 || stride <= 0)) {
      return call.invalid({"the tensor is not contiguous: axis ", axis, " has a stride of ", stride,
                           " elements instead of ", dense,
                           stride > 0 ? "; take padded rows as a Buffer2D or a Buffer3D" : ""});
    }
    if (!is_free) CULVERT_DETAIL_TRY(detail::byte_size(stride, size * element_size, call));
    fastest_first.push_back({size, static_cast<std::size_t>(stride) * element_size});
    dense *= size;
  }
  Box box{.element_size = element_size, .width = count, .axes = 1};
  if (wanted == 1) return box;
  if (!shape_box(box, fastest_first.view()) || (wanted == 2 && box.depth != 1)) {
    return call.invalid({"the tensor's ", axes, " axes are no ", wanted == 2 ? "rows" : "box",
                         " whose last index runs fastest: ask for a contiguous copy",
                         wanted == 2 ? ", or take it as a Buffer3D" : ""});
  }
  if (box.height == 1) box.pitch = box.row_bytes();
  if (box.depth == 1) box.slice_pitch = box.pitch * box.height;
  return box;
}

}  // namespace detail

/// Lends a buffer or a span of one, two or three axes as a `Managed` tensor, whose last axis is x.
/// An `as_mdspan` keeps its own axes.
///
/// `consumer` is the stream that the other library will use it on, which is made to wait for the
/// work on `producer`. The memory stays until the tensor's deleter has run and the work that
/// any stream had by then is done. Const elements are flagged read-only, which needs a versioned
/// tensor.
///
/// The host may read any tensor but a `DlpackDevice::cuda` one at once. For those it blocks until
/// the work on `producer` is done, and is refused in a capture, which stays valid.
///
/// Memory that was ever lent is reused only after a wait for the whole GPU: in `collect()`, before
/// out-of-memory, or once too much is held back.
///
/// The deleter may run anywhere, unless the memory is pageable or `consumer` is in another context
/// than the memory, such as a green one. It then counts as a call on `consumer`, which must outlast
/// the tensor and which no other thread may be capturing. If it runs in a host callback, in a
/// capture of `consumer` or inside one of Culvert's releases, such memory stays until `collect()`
/// or `Device::synchronize`. Make that call while no other thread uses the green context, and
/// before you destroy it.
///
/// In Python, a versioned tensor travels in a capsule named `dltensor_versioned`.
template <detail::ManagedTensor Managed, detail::MemoryOrResult Source>
Result<Managed*> to_dlpack(const CallTarget& producer, Source&& source, const CallTarget& consumer,
                           DlpackDevice device = DlpackDevice::usual) {
  using T = detail::BoxElement<Source>;
  static_assert(detail::VersionedTensor<Managed> || !std::is_const_v<T>,
                "culvert: only a DLManagedTensorVersioned can say that its elements are const");
  const detail::Call call{"to_dlpack", producer.location()};
  const Use use = detail::use_of(source, std::is_const_v<T> ? Access::read : Access::write);
  if (detail::is_owner_error(use.owner)) return detail::explain_owner_error(use.owner, call);
  CULVERT_DETAIL_ASSIGN(auto axes, detail::axes_of(source, call));
  CULVERT_DETAIL_ASSIGN(device, detail::prepare_lending(producer, use, device, call));
  CULVERT_DETAIL_ASSIGN(detail::Loan loan, detail::Loan::begin(producer, consumer, use, call));

  detail::pin_this_library();
  using Lent = detail::LentTensor<Managed, decltype(axes)>;
  auto* const lent = new Lent{std::move(loan), axes};
  auto& tensor = lent->managed.dl_tensor;
  tensor.data = use.bytes == 0 ? nullptr : const_cast<void*>(use.data);
  tensor.device = {static_cast<decltype(tensor.device.device_type)>(device),
                   device == DlpackDevice::cuda ? lent->loan.device() : 0};
  tensor.ndim = axes.count;
  tensor.dtype = {detail::dlpack_code<std::remove_const_t<T>>(), sizeof(T) * 8, 1};
  tensor.shape = lent->axes.shape;
  tensor.strides = lent->axes.strides;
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

/// Takes a contiguous tensor of any shape over, as a flat buffer of `Kind`. A const `T` gives a
/// `ReadOnlyBuffer`, and takes a read-only tensor too. Pinned and managed memory is known by its
/// address, so the tensor may call it the CPU's, as PyTorch does, or the GPU's.
///
/// `T` may also be a `Buffer2D` or a `Buffer3D`, which takes the tensor's shape, and its strides as
/// pitches.
///
/// `ready` is the stream that the producer was asked to order it on. Its first use on another
/// stream waits for that. The tensor's deleter runs once the GPU is done with the buffer, as `mode`
/// says. After an error the tensor is still the caller's.
template <class T, MemoryKind Kind = MemoryKind::device, detail::ManagedTensor Managed>
Result<detail::TakenTensor<T, Kind>> from_dlpack(const CallTarget& ready, Managed* managed,
                                                 ReleaseMode mode = ReleaseMode::when_idle) {
  using Imported = detail::Imported<std::remove_const_t<T>, Kind>;
  using Element = typename Imported::Element;
  static_assert(Imported::axes == 1 || !std::is_const_v<T>,
                "culvert: a read-only tensor comes in flat: view it with as_2d or as_3d");
  const detail::Call call{"from_dlpack", ready.location()};
  if (managed == nullptr) return call.invalid({"the tensor is null"});
  if constexpr (detail::VersionedTensor<Managed>) {
    const auto [first, second] = managed->version;
    if (first != 1)
      return call.invalid({"the tensor is of DLPack ", first, ".", second, ", not 1.x"});
    if (!std::is_const_v<T> && (managed->flags & detail::dlpack_read_only) != 0)
      return call.invalid(
          {"the tensor is read-only, and a buffer is not: take it with const elements"});
  }
  const auto& tensor = managed->dl_tensor;
  const auto [code, bits, lanes] = tensor.dtype;
  if (code != detail::dlpack_code<Element>() || bits != sizeof(Element) * 8 || lanes != 1) {
    return call.invalid(
        {"the tensor holds ", detail::describe_dlpack_type(code, bits, lanes), ", but ",
         detail::describe_dlpack_type(detail::dlpack_code<Element>(), sizeof(Element) * 8, 1),
         " was asked for"});
  }
  const int place = static_cast<int>(tensor.device.device_type);
  const int wanted = static_cast<int>(detail::usual_device(detail::residence_of(Kind)));
  if (!detail::may_have_type(detail::residence_of(Kind), place)) {
    return call.invalid({"the tensor's device type is ", place, ", but that of ", to_string(Kind),
                         " memory is ", wanted});
  }
  CULVERT_DETAIL_ASSIGN(const detail::Box shape,
                        detail::shape_of_tensor(tensor.ndim, tensor.shape, tensor.strides,
                                                sizeof(Element), Imported::axes, call));
  const std::size_t bytes = shape.use(Access::keep).bytes;
  void* const data = bytes == 0
                         ? nullptr
                         : detail::to_pointer(detail::address_of(tensor.data) + tensor.byte_offset);
  if (detail::address_of(data) % alignof(Element) != 0) {
    return call.invalid({"the address ", static_cast<const void*>(data),
                         " is not aligned to the element's ", alignof(Element), " bytes"});
  }
  CULVERT_DETAIL_ASSIGN(detail::Context* const context,
                        detail::check_adoption(data, bytes, Kind, mode, call));
  CULVERT_DETAIL_ASSIGN(auto ready_fence, detail::await_producer(ready, call));

  // The deleter ends with the block, so that an empty tensor, which has no memory, is ended too.
  const auto end = [](Managed* ended) {
    if (ended->deleter != nullptr) ended->deleter(ended);
  };
  auto keeper = [owned = std::unique_ptr<Managed, decltype(end)>{managed, end}](Element*) {};
  auto block = detail::make_block<detail::AdoptedAllocation<Element, decltype(keeper)>>(
      context, Kind, mode, std::move(keeper));
  block->data = data;
  block->bytes = bytes;
  block->ready_fence = std::move(ready_fence);
  if (detail::Watcher* const watching = detail::watcher())
    watching->note_buffer({data, bytes, Access::write, block.get()},
                          &detail::Internals::sink(ready), call);
  return detail::Internals::make<detail::TakenTensor<T, Kind>>(
      Imported::own(std::move(block), shape));
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

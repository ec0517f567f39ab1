#pragma once

#include <culvert/core/path.hpp>
#include <culvert/kernel/detail/image_file.hpp>
#include <culvert/kernel/detail/module_block.hpp>
#include <culvert/kernel/function.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace culvert {

/// PTX, a cubin or a fatbin in host memory. It borrows, so use it as a parameter and never store
/// it.
class ModuleImage {
 public:
  /// The most bytes that an image may have.
  static constexpr std::size_t max_size = detail::max_image_bytes;

  /// From a string, a vector, an array or a `std::span` of bytes or characters.
  template <class Bytes>
    requires detail::Contiguous<const Bytes> && (sizeof(detail::ElementOf<const Bytes>) == 1) &&
             (!detail::Memory<Bytes>)
  ModuleImage(const Bytes& image) noexcept
      : bytes_(reinterpret_cast<const char*>(std::data(image)), std::size(image)) {}

  /// From PTX that ends at its first NUL. Null counts as empty.
  template <detail::OneOf<const char*, char*> Text>
  ModuleImage(const Text& ptx) noexcept : bytes_(ptx != nullptr ? ptx : "") {}

 private:
  friend class Module;
  friend std::string culvert_describe(ModuleImage image) {
    return detail::text({"ModuleImage(", image.bytes_.size(), " bytes)"});
  }

  std::string_view bytes_;
};

/// For loading a `Module`.
struct ModuleOptions {
  DeviceChoice device{};  ///< Where its kernels run and its variables live.
};

/// Owns GPU code that is loaded on one device. Move-only; its const calls are safe from several
/// threads at once.
///
/// Its functions, their queued launches and graphs keep it alive. Destroying it never waits: the
/// code is unloaded by a later load, `Device::synchronize` or `collect`.
class Module {
 public:
  /// Empty, like a moved-from module: every call on it gives an error.
  Module() = default;
  /// Leaves `other` empty.
  Module(Module&& other) noexcept = default;
  /// Leaves `other` empty.
  Module& operator=(Module&& other) noexcept = default;
  ~Module() = default;

  /// Checks `image`, compiles it if it is PTX, and loads all of its kernels. An error has the
  /// compiler's log. Waits for running kernels. Safe in a capture. The bytes are not needed
  /// afterwards.
  static Result<Module> load(ModuleImage image, ModuleOptions options = {},
                             Location where = Location::current()) {
    return load_bytes(image.bytes_, options, {"Module::load", where});
  }

  /// The same, from a file. Its contents say what it is, not its name.
  static Result<Module> load_file(const Path& path, ModuleOptions options = {},
                                  Location where = Location::current()) {
    const std::string operation = detail::text({"loading `", path.string(), "`"});
    const detail::Call call{operation.c_str(), where};
    CULVERT_ASSIGN(const std::string bytes, detail::read_image_file(path.string(), call));
    return load_bytes(bytes, options, call);
  }

  /// Takes over a module that was loaded on that device. After an error it is still the caller's.
  static Result<Module> adopt(CUmodule handle, ModuleOptions options = {},
                              Location where = Location::current()) {
    const detail::Call call{"Module::adopt", where};
    if (handle == nullptr) return call.invalid({"the handle is null"});
    CULVERT_ASSIGN(detail::Context* const context, detail::chosen_context(options.device, call));
    detail::ContextScope scope;
    CULVERT_TRY(call(scope.enter(context->handle)));
    const detail::RelaxedScope relaxed;
    auto adopted = detail::make_block<detail::ModuleBlock>(*context);
    CULVERT_TRY(adopted->read_kernels(handle, call));
    adopted->handle = handle;
    return Module{std::move(adopted)};
  }

  /// A second owner of the same module.
  [[nodiscard]] Module share() const noexcept { return Module{block_}; }

  /// Gives the handle up, for the caller to unload. An error while another owner, a function or a
  /// graph holds it.
  Result<CUmodule> release(Location where = Location::current()) {
    CULVERT_TRY(detail::check_sole_owner(block_.get(), "module", {"Module::release", where}));
    const auto last = std::move(block_);
    return std::exchange(last->handle, nullptr);
  }

  /// Finds a kernel, and checks `Signature` against it: the number and sizes of the parameters
  /// always, and their types as far as a mangled name tells. Without a signature the function is
  /// untyped.
  ///
  /// `name` is a symbol, or as much of a C++ name as is unambiguous: `fill`, `ns::fill<float>`,
  /// `blur(float*, int)`.
  template <class Signature = Untyped>
  Result<Function<Signature>> function(std::string_view name,
                                       Location where = Location::current()) const {
    CULVERT_ASSIGN(auto found, find_kernel(name, where));
    return Function<Signature>::checked(std::move(found), {"Module::function", where});
  }

  /// The elements of the `__device__` or `__constant__` variable `name`, such as `table` or
  /// `ns::table`. Its size must be a multiple of `T`'s. As with a buffer, work enqueued through the
  /// span keeps the module alive, and the span itself does not.
  template <class T>
  Result<Span<T>> variable(std::string_view name, Location where = Location::current()) const {
    static_assert(detail::Element<T>,
                  "culvert: a variable's elements must be copyable byte by byte");
    CULVERT_ASSIGN(const Use found, find_variable(name, sizeof(T), alignof(T), where));
    return detail::Internals::make<Span<T>>(static_cast<T*>(const_cast<void*>(found.data)),
                                            found.bytes / sizeof(T), found.owner);
  }

  /// The kernels, such as `blur(float*, int)`, in no particular order. `function` takes each of
  /// these names.
  [[nodiscard]] std::vector<std::string> kernel_names() const {
    if (!block_) return {};
    std::vector<std::string> names(block_->symbols.size());
    for (std::size_t i = 0; i < names.size(); ++i) names[i] = detail::demangle(block_->symbols[i]);
    return names;
  }

  /// Where it is loaded.
  Result<Device> device(Location where = Location::current()) const {
    if (!block_) return detail::Call{"Module::device", where}.moved_from("module");
    return Device{block_->context->device};
  }

  /// The handle, or null.
  [[nodiscard]] CUmodule native() const noexcept { return block_ ? block_->handle : nullptr; }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const Module& loaded) {
    if (!loaded.block_) return "Module(empty)";
    return detail::text({"Module(", loaded.block_->kernels.size(), " kernels, device ",
                         loaded.block_->context->device, ")"});
  }

  explicit Module(detail::Ref<detail::ModuleBlock> loaded) noexcept : block_(std::move(loaded)) {}
  [[nodiscard]] detail::ModuleBlock* block() const noexcept { return block_.get(); }

  static Result<Module> load_bytes(std::string_view bytes, ModuleOptions options,
                                   const detail::Call& call) {
    CULVERT_ASSIGN(auto loaded, detail::load_module(bytes, options.device, call));
    return Module{std::move(loaded)};
  }

  Result<detail::Ref<detail::FunctionBlock>> find_kernel(std::string_view name,
                                                         Location where) const {
    if (!block_) return detail::Call{"Module::function", where}.moved_from("module");
    const detail::List<std::size_t> matches =
        detail::match_symbols(block_->symbols, block_->resolve(name));
    if (matches.size() != 1) {
      return Error{matches.empty() ? cudaErrorSymbolNotFound : cudaErrorInvalidValue,
                   detail::text({"lookup of `", name, "`"}),
                   detail::explain_lookup(block_->symbols, matches), where};
    }
    return detail::make_block<detail::FunctionBlock>(block_->kernels[matches[0]], *block_->context);
  }

  Result<Use> find_variable(std::string_view name, std::size_t size, std::size_t alignment,
                            Location where) const {
    const std::string operation = detail::text({"lookup of variable `", name, "`"});
    const detail::Call call{operation.c_str(), where};
    if (!block_) return call.moved_from("module");
    const std::string symbol = detail::variable_symbol(block_->resolve(name));
    CUdeviceptr address = 0;
    std::size_t bytes = 0;
    const CUresult status = detail::run_in(*block_->context, [&] {
      if (!block_->context->is_alive()) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
      return detail::driver().ModuleGetGlobal(&address, &bytes, block_->handle, symbol.c_str());
    });
    if (status == CUDA_ERROR_NOT_FOUND) {
      return call.fail(cudaErrorSymbolNotFound,
                       {"the module has no such __device__ or __constant__ variable"});
    }
    CULVERT_TRY(call(status));
    if (bytes % size != 0)
      return call.invalid(
          {"its ", bytes, " bytes are not a whole number of elements of ", size, " bytes"});
    if (address % alignment != 0) {
      return call.invalid({"its address ", detail::to_pointer(address),
                           " is not aligned to the element's ", alignment, " bytes"});
    }
    return Use{.data = detail::to_pointer(address), .bytes = bytes, .owner = block_.get()};
  }

  detail::Ref<detail::ModuleBlock> block_;
};

/// @cond
inline std::string culvert_describe(const ModuleOptions& options) {
  return detail::text({"ModuleOptions(on ", to_string(options.device), ")"});
}
/// @endcond

}  // namespace culvert

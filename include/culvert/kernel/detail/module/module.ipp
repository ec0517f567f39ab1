#pragma once

#include <culvert/kernel/detail/image/image_file.hpp>
#include <culvert/kernel/module.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY std::string culvert_describe(ModuleImage image) {
  return detail::text({"ModuleImage(", image.bytes_.size(), " bytes)"});
}

CULVERT_DETAIL_BODY Result<Module> Module::load(ModuleImage image, ModuleOptions options,
                                                Location where) {
  return load_bytes(image.bytes_, options, {"Module::load", where});
}

CULVERT_DETAIL_BODY Result<Module> Module::load_file(const Path& path, ModuleOptions options,
                                                     Location where) {
  const std::string operation = detail::text({"loading `", path.string(), "`"});
  const detail::Call call{operation.c_str(), where};
  CULVERT_DETAIL_ASSIGN(const std::string bytes, detail::read_image_file(path.string(), call));
  return load_bytes(bytes, options, call);
}

CULVERT_DETAIL_BODY Result<Module> Module::adopt(CUmodule handle, ModuleOptions options,
                                                 Location where) {
  const detail::Call call{"Module::adopt", where};
  if (handle == nullptr) return call.invalid({"the handle is null"});
  CULVERT_DETAIL_ASSIGN(detail::Context* const context,
                        detail::chosen_context(options.device, call));
  detail::ContextScope scope;
  CULVERT_DETAIL_TRY(call(scope.enter(context->handle)));
  const detail::RelaxedScope relaxed;
  auto adopted = detail::make_block<detail::ModuleBlock>(*context);
  CULVERT_DETAIL_TRY(adopted->read_kernels(handle, call));
  adopted->handle = handle;
  return Module{std::move(adopted)};
}

CULVERT_DETAIL_BODY Result<CUmodule> Module::release(Location where) {
  CULVERT_DETAIL_TRY(detail::check_sole_owner(block_.get(), "module", {"Module::release", where}));
  const auto last = std::move(block_);
  return std::exchange(last->handle, nullptr);
}

CULVERT_DETAIL_BODY std::vector<std::string> Module::kernel_names() const {
  if (!block_) return {};
  const detail::List<std::string>& symbols = block_->kernel_names.symbols();
  std::vector<std::string> names(symbols.size());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = detail::demangle(symbols[i]);
  return names;
}

CULVERT_DETAIL_BODY Result<Device> Module::device(Location where) const {
  if (!block_) return detail::Call{"Module::device", where}.moved_from("module");
  return Device{block_->context->device};
}

CULVERT_DETAIL_BODY std::string culvert_describe(const Module& loaded) {
  if (!loaded.block_) return "Module(empty)";
  return detail::text({"Module(", loaded.block_->kernels.size(), " kernels, device ",
                       loaded.block_->context->device, ")"});
}

CULVERT_DETAIL_BODY Result<Module> Module::load_bytes(std::string_view bytes, ModuleOptions options,
                                                      const detail::Call& call) {
  CULVERT_DETAIL_ASSIGN(auto loaded, detail::load_module(bytes, options.device, call));
  return Module{std::move(loaded)};
}

CULVERT_DETAIL_BODY Result<detail::Ref<detail::FunctionBlock>> Module::find_kernel(
    std::string_view name, Location where) const {
  if (!block_) return detail::Call{"Module::function", where}.moved_from("module");
  const detail::List<std::size_t> matches = block_->kernel_names.match(block_->resolve(name));
  if (matches.size() != 1) {
    return Error{matches.empty() ? cudaErrorSymbolNotFound : cudaErrorInvalidValue,
                 detail::text({"lookup of `", name, "`"}),
                 detail::explain_lookup(block_->kernel_names.symbols(), matches), where};
  }
  return detail::make_block<detail::FunctionBlock>(block_->kernels[matches[0]], *block_->context);
}

CULVERT_DETAIL_BODY Result<Use> Module::find_variable(std::string_view name, std::size_t size,
                                                      std::size_t alignment, Location where) const {
  const std::string operation = detail::text({"lookup of variable `", name, "`"});
  const detail::Call call{operation.c_str(), where};
  if (!block_) return call.moved_from("module");
  const detail::List<std::string>& known = block_->variable_names.symbols();
  const detail::List<std::size_t> matches = block_->variable_names.match(block_->resolve(name));
  if (matches.size() > 1) return call.invalid({detail::explain_lookup(known, matches)});
  const std::string symbol =
      matches.empty() ? detail::variable_symbol(block_->resolve(name)) : known[matches[0]];
  CUdeviceptr address = 0;
  std::size_t bytes = 0;
  const CUresult status = detail::run_in(*block_->context, [&] {
    if (!block_->context->is_alive()) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return detail::driver().ModuleGetGlobal(&address, &bytes, block_->handle, symbol.c_str());
  });
  if (status == CUDA_ERROR_NOT_FOUND) {
    return call.fail(
        cudaErrorSymbolNotFound,
        {block_->knows_variables && matches.empty()
             ? detail::explain_lookup(known, matches, "__device__ or __constant__ variable")
             : "the module has no such __device__ or __constant__ variable. In an adopted module "
               "or a compressed fatbin, one that is static, const or in an inline namespace is "
               "found only by its symbol"});
  }
  CULVERT_DETAIL_TRY(call(status));
  if (bytes % size != 0)
    return call.invalid(
        {"its ", bytes, " bytes are not a whole number of elements of ", size, " bytes"});
  if (address % alignment != 0) {
    return call.invalid({"its address ", detail::to_pointer(address),
                         " is not aligned to the element's ", alignment, " bytes"});
  }
  return Use{.data = detail::to_pointer(address), .bytes = bytes, .owner = block_.get()};
}

CULVERT_DETAIL_BODY std::string culvert_describe(const ModuleOptions& options) {
  return detail::text({"ModuleOptions(on ", to_string(options.device), ")"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

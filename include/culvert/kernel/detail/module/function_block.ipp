#pragma once

#include <culvert/kernel/detail/module/function_block.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY FunctionBlock::FunctionBlock(const Kernel& loaded, Context& loaded_in)
    : kernel(&loaded),
      kernel_context(&loaded_in),
      owner(loaded.owner),
      types(parameter_types(loaded.mangled_name, loaded.parameters.size())) {}

CULVERT_DETAIL_COLD inline Error explain_wrong_context(const FunctionBlock& function,
                                                       const Context& context, const Call& call) {
  const int home = function.kernel_context->device;
  const std::string where =
      home != context.device
          ? text({"on device ", home, ", but the stream is on device ", context.device})
          : "in another context than the stream's, or before a cudaDeviceReset";
  return call.fail(cudaErrorInvalidDevice,
                   {"`", demangle(function.kernel->mangled_name), "` was loaded ", where});
}

CULVERT_DETAIL_BODY Result<const Kernel*> find_function(const void* key, Context& context,
                                                        const Call& call) {
  const auto* const function = static_cast<const FunctionBlock*>(key);
  if (function == nullptr) return call.moved_from("function");
  const Context& home = *function->kernel_context;
  // The green contexts of a primary one run its code, and each other's.
  if (&home != &context && (&home.base() != &context.base() || !home.is_alive()))
    return explain_wrong_context(*function, context, call);
  return function->kernel;
}

CULVERT_DETAIL_BODY Result<const Kernel*> UntypedLaunch::find(const void* key, Context& context,
                                                              const Call& call) {
  const auto& self = *static_cast<const UntypedLaunch*>(key);
  CULVERT_DETAIL_ASSIGN(const Kernel* const kernel, find_function(self.function, context, call));
  const Result<void> checked = check_types(self.arguments, kernel->parameters.view(),
                                           self.function->types, Given::arguments, call);
  if (!checked) return name_kernel(checked.error(), *kernel);
  return kernel;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

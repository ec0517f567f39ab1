#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/kernel/detail/launch_path.hpp>
#include <culvert/kernel/detail/signature.hpp>

#include <span>

namespace culvert::detail {

/// What is under a `Function`. It never changes, so launching only reads it.
struct FunctionBlock final : Tracked {
  FunctionBlock(const Kernel& loaded, Context& loaded_in)
      : kernel(&loaded),
        kernel_context(&loaded_in),
        owner(loaded.owner),
        types(parameter_types(loaded.mangled_name, loaded.parameters.size())) {}

  const Kernel* kernel;
  Context* kernel_context;
  Ref<Tracked> owner;  ///< The module that holds `kernel`, unless that is compiled in.
  List<NamedType> types;
};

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

/// The `find` of a `KernelSource` whose key is a `FunctionBlock`, or null.
inline Result<const Kernel*> find_function(const void* key, Context& context, const Call& call) {
  const auto* const function = static_cast<const FunctionBlock*>(key);
  if (function == nullptr) return call.moved_from("function");
  if (function->kernel_context != &context) return explain_wrong_context(*function, context, call);
  return function->kernel;
}

/// A launch of an untyped function, as the key of a `KernelSource` that checks its arguments.
struct UntypedLaunch {
  const FunctionBlock* function;
  std::span<const GivenType> arguments;

  static Result<const Kernel*> find(const void* key, Context& context, const Call& call) {
    const auto& self = *static_cast<const UntypedLaunch*>(key);
    CULVERT_ASSIGN(const Kernel* const kernel, find_function(self.function, context, call));
    const Result<void> checked = check_types(self.arguments, kernel->parameters.view(),
                                             self.function->types, Given::arguments, call);
    if (!checked) return name_kernel(checked.error(), *kernel);
    return kernel;
  }
};

}  // namespace culvert::detail

#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/kernel/detail/launch/launch_path.hpp>
#include <culvert/kernel/detail/module/signature.hpp>

#include <span>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// What is under a `Function`. It never changes, so launching only reads it.
struct FunctionBlock final : Tracked {
  FunctionBlock(const Kernel& loaded, Context& loaded_in);

  const Kernel* kernel;
  Context* kernel_context;
  Ref<Tracked> owner;  ///< The module that holds `kernel`, unless that is compiled in.
  List<NamedType> types;
};

/// The `find` of a `KernelSource` whose key is a `FunctionBlock`, or null if moved from.
Result<const Kernel*> find_function(const void* key, Context& context, const Call& call);

/// A launch of an untyped function, as the key of a `KernelSource` that checks its arguments.
struct UntypedLaunch {
  const FunctionBlock* function;
  std::span<const GivenType> arguments;

  static Result<const Kernel*> find(const void* key, Context& context, const Call& call);
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/kernel/detail/module/function_block.ipp>
#endif

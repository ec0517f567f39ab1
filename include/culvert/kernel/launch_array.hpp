#pragma once

#include <culvert/kernel/any_kernel.hpp>

#include <initializer_list>
#include <span>

namespace culvert {

namespace detail {

/// The key of a `KernelSource` that checks an array of arguments.
struct ArrayLaunch {
  KernelSource source;
  std::span<void* const> arguments;

  [[nodiscard]] Result<void> check(const Kernel& kernel, const Call& call) const {
    CULVERT_TRY(check_count(arguments.size(), kernel.parameters.size(), Given::arguments, call));
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i] == nullptr)
        return call.invalid({"argument ", i + 1, " is null, not the address of a value"});
    }
    return {};
  }

  static Result<const Kernel*> find(const void* key, Context& context, const Call& call) {
    const auto& self = *static_cast<const ArrayLaunch*>(key);
    CULVERT_ASSIGN(const Kernel* const kernel, self.source.find(self.source.key, context, call));
    if (const Result<void> checked = self.check(*kernel, call); !checked)
      return name_kernel(checked.error(), *kernel);
    return kernel;
  }
};

}  // namespace detail

/// Enqueues a kernel with an array or a vector that holds the address of each argument, as
/// `cudaLaunchKernel` does.
///
/// The count is checked; the types cannot be. The values are copied before it returns. Culvert does
/// not see the buffers among them: name those in `uses` to keep them alive.
inline Result<void> launch_array(const Target& target, const LaunchConfig& config,
                                 const AnyKernel& kernel, std::span<void* const> arguments,
                                 std::span<const Use> uses = {}) {
  const detail::ArrayLaunch checked{detail::KernelAccess::source(kernel), arguments};
  return detail::launch_kernel(target, config, {&checked, &detail::ArrayLaunch::find},
                               const_cast<void**>(arguments.data()), {.uses = uses, .opaque = true},
                               {});
}

/// The same, with a braced list of uses: `{reads(x), writes(y)}`.
inline Result<void> launch_array(const Target& target, const LaunchConfig& config,
                                 const AnyKernel& kernel, std::span<void* const> arguments,
                                 std::initializer_list<Use> uses) {
  return launch_array(target, config, kernel, arguments, std::span{uses.begin(), uses.size()});
}

}  // namespace culvert

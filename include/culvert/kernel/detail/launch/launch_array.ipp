#pragma once

#include <culvert/kernel/launch_array.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

/// The key of a `KernelSource` that checks an array of arguments.
struct ArrayLaunch {
  KernelSource source;
  std::span<void* const> arguments;
  Search* searches;  ///< One for each argument, to be filled in.

  [[nodiscard]] Result<void> check(const Kernel& kernel, const Call& call) const {
    CULVERT_DETAIL_TRY(
        check_count(arguments.size(), kernel.parameters.size(), Given::arguments, call));
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i] == nullptr)
        return call.invalid({"argument ", i + 1, " is null, not the address of a value"});
      const auto [offset, size] = kernel.parameters[i];
      const std::uint32_t bits = offset | size | 8;  // Its alignment divides both.
      searches[i] = {size, static_cast<unsigned char>(bits & (~bits + 1))};
    }
    return {};
  }

  static Result<const Kernel*> find(const void* key, Context& context, const Call& call) {
    const auto& self = *static_cast<const ArrayLaunch*>(key);
    CULVERT_DETAIL_ASSIGN(const Kernel* const kernel,
                          self.source.find(self.source.key, context, call));
    if (const Result<void> checked = self.check(*kernel, call); !checked)
      return name_kernel(checked.error(), *kernel);
    return kernel;
  }
};

}  // namespace detail

CULVERT_DETAIL_BODY Result<void> launch_array(const Target& target, const LaunchConfig& config,
                                              const AnyKernel& kernel,
                                              std::span<void* const> arguments,
                                              std::span<const Use> uses) {
  detail::Search few[32];
  detail::List<detail::Search> many(arguments.size() > std::size(few) ? arguments.size() : 0);
  const detail::ArrayLaunch checked{detail::KernelAccess::source(kernel), arguments,
                                    many.empty() ? few : &many[0]};
  return detail::launch_kernel(
      {target,
       config,
       {&checked, &detail::ArrayLaunch::find},
       const_cast<void**>(arguments.data()),
       {.uses = uses,
        .opaque = true,
        .candidates = {arguments.data(), checked.searches, arguments.size()}},
       Result<void>{}});
}

CULVERT_DETAIL_BODY Result<void> launch_array(const Target& target, const LaunchConfig& config,
                                              const AnyKernel& kernel,
                                              std::span<void* const> arguments,
                                              std::initializer_list<Use> uses) {
  return launch_array(target, config, kernel, arguments, std::span{uses.begin(), uses.size()});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

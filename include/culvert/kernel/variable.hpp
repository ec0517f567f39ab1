#pragma once

#include <culvert/core/device.hpp>
#include <culvert/lifetime/detail/reclaim.hpp>
#include <culvert/memory/span.hpp>

#include <memory>
#include <type_traits>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

/// Local, because each library may have its own runtime, which knows only that library's variables.
CULVERT_DETAIL_LOCAL Result<void*> variable_address(const void* symbol, DeviceChoice device,
                                                    const Call& call);

}  // namespace detail

/// The elements of a compiled-in `__device__` or `__constant__` variable, for `copy`, `fill` and
/// `to_vector`. An array gives all of its elements, anything else one. The first call may load the
/// variable's code, which waits for running kernels. For a loaded module's variables there is
/// `Module::variable`.
template <class T>
CULVERT_DETAIL_LOCAL Result<Span<std::remove_all_extents_t<T>>> device_variable(
    T& variable, DeviceChoice device = {}, Location where = Location::current()) {
  using Element = std::remove_all_extents_t<T>;
  const auto* const symbol = const_cast<const std::remove_cv_t<T>*>(std::addressof(variable));
  CULVERT_DETAIL_ASSIGN(void* const address,
                        detail::variable_address(symbol, device, {"device_variable", where}));
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a scalar is its own one element.
  return Span<Element>{static_cast<Element*>(address), sizeof(T) / (sizeof(Element))};
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/kernel/detail/module/variable.ipp>
#endif

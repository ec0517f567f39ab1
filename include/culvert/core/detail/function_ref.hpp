#pragma once

#include <culvert/core/detail/config.hpp>

#include <type_traits>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

template <class Signature>
class FunctionRef;

/// A callable, borrowed for one call, so that the function that takes it need not be a template.
template <class Returned, class... Args>
class FunctionRef<Returned(Args...)> {
 public:
  template <class Callable>
    requires(!std::is_same_v<Callable, FunctionRef>)
  FunctionRef(const Callable& callable) noexcept
      : callable_(&callable), run_([](const void* erased, Args... args) -> Returned {
          return (*static_cast<const Callable*>(erased))(args...);
        }) {}

  Returned operator()(Args... args) const { return run_(callable_, args...); }

 private:
  const void* callable_;
  Returned (*run_)(const void*, Args...);
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

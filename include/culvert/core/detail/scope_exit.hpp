#pragma once

#include <culvert/core/detail/config.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Runs `action` at the end of its scope, however that is left.
template <class Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) noexcept : action_(action) {}
  ~ScopeExit() { action_(); }
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;

 private:
  Action action_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

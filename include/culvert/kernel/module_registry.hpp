#pragma once

#include <culvert/kernel/module.hpp>

#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Modules by name. All calls are safe from several threads at once, and none holds up another
/// while it loads.
///
/// Replacing or removing a name changes only what later lookups find. Functions that were looked up
/// before, their queued launches and graphs go on running the module that they came from.
class ModuleRegistry {
 public:
  /// Gives `name` to `loaded`, in place of any module that had it. An empty module is an error.
  Result<void> add(std::string_view name, Module loaded, Location where = Location::current());

  /// `Module::load`, then `add`. After an error the name means what it did before.
  Result<void> load(std::string_view name, ModuleImage image, ModuleOptions options = {},
                    Location where = Location::current());

  /// `Module::load_file`, then `add`. After an error the name means what it did before.
  Result<void> load_file(std::string_view name, const Path& path, ModuleOptions options = {},
                         Location where = Location::current());

  /// A second owner of the module called `name`. The error lists the names that there are.
  Result<Module> find(std::string_view name, Location where = Location::current()) const;

  /// `find`, then `Module::function`.
  template <class Signature = Untyped>
  Result<Function<Signature>> function(std::string_view module_name, std::string_view kernel_name,
                                       Location where = Location::current()) const {
    CULVERT_DETAIL_ASSIGN(const Module found, find(module_name, where));
    return found.function<Signature>(kernel_name, where);
  }

  /// Forgets `name`, and says whether it was there. Never waits for the GPU.
  bool remove(std::string_view name);

  /// Whether a module is called `name`.
  [[nodiscard]] bool contains(std::string_view name) const;

  /// In the order in which they were first added.
  [[nodiscard]] std::vector<std::string> names() const;

 private:
  friend std::string culvert_describe(const ModuleRegistry& registry);

  [[nodiscard]] std::size_t index_of(std::string_view name) const noexcept;

  mutable std::mutex mutex_;  ///< Never held across a CUDA call.
  detail::List<std::string> names_;
  detail::List<Module> modules_;  ///< One for each of `names_`.
};

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/kernel/detail/module/module_registry.ipp>
#endif

#pragma once

#include <culvert/kernel/module.hpp>

#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace culvert {

/// Modules by name. All calls are safe from several threads at once, and none holds up another
/// while it loads.
///
/// Replacing or removing a name changes only what later lookups find. Functions that were looked up
/// before, their queued launches and graphs go on running the module that they came from.
class ModuleRegistry {
 public:
  /// Gives `name` to `loaded`, in place of any module that had it. An empty module is an error.
  Result<void> add(std::string_view name, Module loaded, Location where = Location::current()) {
    if (loaded.native() == nullptr)
      return detail::Call{"ModuleRegistry::add", where}.moved_from("module");
    const std::scoped_lock lock{mutex_};
    const std::size_t index = index_of(name);
    if (index == names_.size()) {
      modules_.resize(index + 1);
      names_.push_back(std::string(name));
    }
    std::swap(modules_[index], loaded);  // The old one is dropped after the lock.
    return {};
  }

  /// `Module::load`, then `add`. After an error the name means what it did before.
  Result<void> load(std::string_view name, ModuleImage image, ModuleOptions options = {},
                    Location where = Location::current()) {
    CULVERT_ASSIGN(Module loaded, Module::load(image, options, where));
    return add(name, std::move(loaded), where);
  }

  /// `Module::load_file`, then `add`. After an error the name means what it did before.
  Result<void> load_file(std::string_view name, const Path& path, ModuleOptions options = {},
                         Location where = Location::current()) {
    CULVERT_ASSIGN(Module loaded, Module::load_file(path, options, where));
    return add(name, std::move(loaded), where);
  }

  /// A second owner of the module called `name`. The error lists the names that there are.
  Result<Module> find(std::string_view name, Location where = Location::current()) const {
    const std::scoped_lock lock{mutex_};
    if (const std::size_t index = index_of(name); index != names_.size())
      return modules_[index].share();
    return detail::Call{"ModuleRegistry::find", where}.fail(
        cudaErrorSymbolNotFound,
        {"no module is called `", name, "`; the registry ",
         names_.empty() ? "is empty" : "has " + detail::list_symbols(names_)});
  }

  /// `find`, then `Module::function`.
  template <class Signature = Untyped>
  Result<Function<Signature>> function(std::string_view module_name, std::string_view kernel_name,
                                       Location where = Location::current()) const {
    CULVERT_ASSIGN(const Module found, find(module_name, where));
    return found.function<Signature>(kernel_name, where);
  }

  /// Forgets `name`, and says whether it was there. Never waits for the GPU.
  bool remove(std::string_view name) {
    Module removed;  // Dropped after the lock.
    const std::scoped_lock lock{mutex_};
    const std::size_t index = index_of(name);
    if (index == names_.size()) return false;
    removed = std::move(modules_[index]);
    modules_.erase_at(index);
    names_.erase_at(index);
    return true;
  }

  /// Whether a module is called `name`.
  [[nodiscard]] bool contains(std::string_view name) const {
    const std::scoped_lock lock{mutex_};
    return index_of(name) != names_.size();
  }

  /// In the order in which they were first added.
  [[nodiscard]] std::vector<std::string> names() const {
    const std::scoped_lock lock{mutex_};
    std::vector<std::string> all(names_.size());
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = names_[i];
    return all;
  }

 private:
  friend std::string culvert_describe(const ModuleRegistry& registry) {
    const std::scoped_lock lock{registry.mutex_};
    return detail::text({"ModuleRegistry(", detail::list_symbols(registry.names_), ")"});
  }

  [[nodiscard]] std::size_t index_of(std::string_view name) const noexcept {
    std::size_t index = 0;
    while (index < names_.size() && names_[index] != name) ++index;
    return index;
  }

  mutable std::mutex mutex_;  ///< Never held across a CUDA call.
  detail::List<std::string> names_;
  detail::List<Module> modules_;  ///< Of `names_`.
};

}  // namespace culvert

#pragma once

#include <culvert/kernel/module_registry.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<void> ModuleRegistry::add(std::string_view name, Module loaded,
                                                     Location where) {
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

CULVERT_DETAIL_BODY Result<void> ModuleRegistry::load(std::string_view name, ModuleImage image,
                                                      ModuleOptions options, Location where) {
  CULVERT_DETAIL_ASSIGN(Module loaded, Module::load(image, options, where));
  return add(name, std::move(loaded), where);
}

CULVERT_DETAIL_BODY Result<void> ModuleRegistry::load_file(std::string_view name, const Path& path,
                                                           ModuleOptions options, Location where) {
  CULVERT_DETAIL_ASSIGN(Module loaded, Module::load_file(path, options, where));
  return add(name, std::move(loaded), where);
}

CULVERT_DETAIL_BODY Result<Module> ModuleRegistry::find(std::string_view name,
                                                        Location where) const {
  const std::scoped_lock lock{mutex_};
  if (const std::size_t index = index_of(name); index != names_.size())
    return modules_[index].share();
  return detail::Call{"ModuleRegistry::find", where}.fail(
      cudaErrorSymbolNotFound,
      {"no module is called `", name, "`; the registry ",
       names_.empty() ? "is empty" : "has " + detail::list_symbols(names_)});
}

CULVERT_DETAIL_BODY bool ModuleRegistry::remove(std::string_view name) {
  Module removed;  // Dropped after the lock.
  const std::scoped_lock lock{mutex_};
  const std::size_t index = index_of(name);
  if (index == names_.size()) return false;
  removed = std::move(modules_[index]);
  modules_.erase_at(index);
  names_.erase_at(index);
  return true;
}

CULVERT_DETAIL_BODY bool ModuleRegistry::contains(std::string_view name) const {
  const std::scoped_lock lock{mutex_};
  return index_of(name) != names_.size();
}

CULVERT_DETAIL_BODY std::vector<std::string> ModuleRegistry::names() const {
  const std::scoped_lock lock{mutex_};
  std::vector<std::string> all(names_.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = names_[i];
  return all;
}

CULVERT_DETAIL_BODY std::string culvert_describe(const ModuleRegistry& registry) {
  const std::scoped_lock lock{registry.mutex_};
  return detail::text({"ModuleRegistry(", detail::list_symbols(registry.names_), ")"});
}

CULVERT_DETAIL_BODY std::size_t ModuleRegistry::index_of(std::string_view name) const noexcept {
  std::size_t index = 0;
  while (index < names_.size() && names_[index] != name) ++index;
  return index;
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

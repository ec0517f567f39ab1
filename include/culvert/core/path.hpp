#pragma once

#include <culvert/core/print.hpp>

#include <string>
#include <string_view>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// A file name parameter. Takes strings and `std::filesystem::path` without including the latter.
class Path {
 public:
  /// From a C string; null counts as empty.
  Path(const char* name) : name_(name != nullptr ? name : "") {}
  /// From a string.
  Path(std::string name) : name_(static_cast<std::string&&>(name)) {}
  /// From a view, which is copied.
  Path(std::string_view name) : name_(name) {}
  /// From a `std::filesystem::path`.
  template <class FilesystemPath>
    requires requires(const FilesystemPath& path) { path.generic_string(); }
  Path(const FilesystemPath& path) : name_(path.string()) {}

  /// The name as `std::fopen` takes it.
  [[nodiscard]] const std::string& string() const noexcept { return name_; }

 private:
  friend std::string culvert_describe(const Path& path);

  std::string name_;
};

/// @cond
inline std::string culvert_describe(const Path& path) { return path.name_; }
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// The folder of compiled programs. It needs no lock: an entry appears by a rename, and is checked
// whenever it is read.

#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/interop/compile_cache_options.hpp>
#include <culvert/interop/detail/compile/cache_format.hpp>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <system_error>

#if !defined(_WIN32)
#include <dlfcn.h>
#endif

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The contents of a regular file that is no larger than an image may be.
inline std::optional<std::string> read_whole_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error || size > max_image_bytes) return {};
  std::FILE* const file = std::fopen(path.string().c_str(), "rb");
  if (file == nullptr) return {};
  const ScopeExit close{[file] { static_cast<void>(std::fclose(file)); }};
  std::string bytes(size, '\0');
  bytes.resize(std::fread(bytes.data(), 1, size, file));
  if (std::ferror(file) != 0) return {};
  return bytes;
}

/// The size of the shared library that holds `address`, or 0.
inline std::uint64_t library_size([[maybe_unused]] const void* address) {
#if !defined(_WIN32)
  Dl_info info{};
  std::error_code error;
  if (dladdr(address, &info) != 0 && info.dli_fname != nullptr) {
    const std::uintmax_t size = std::filesystem::file_size(info.dli_fname, error);
    if (!error) return size;
  }
#endif
  return 0;
}

class CompileCache {
 public:
  explicit CompileCache(const CompileCacheOptions& options) : max_bytes_(options.max_bytes) {
    if (!options.enabled) return;
    folder_ = options.folder.string();
    if (folder_.empty()) folder_ = default_folder();
    if (!folder_.empty()) folder_ /= cache_format;
  }

  [[nodiscard]] bool is_on() const noexcept { return !folder_.empty(); }

  [[nodiscard]] std::optional<Built> find(std::string_view key) const {
    const std::filesystem::path path = path_of(key);
    const std::optional<std::string> bytes = read_whole_file(path);
    std::optional<CacheEntry> entry = bytes ? decode_entry(*bytes, key) : std::nullopt;
    if (!entry || !are_unchanged(entry->dependencies)) return {};
    mark_as_used(path);
    return std::move(entry->built);
  }

  /// `dependencies` were read before compiling. If one has changed since, nothing is stored.
  void store(std::string_view key, const std::vector<Dependency>& dependencies,
             const Built& built) const {
    const std::string bytes = encode_entry(key, dependencies, built);
    if (bytes.size() > max_bytes_ || !are_unchanged(dependencies)) return;
    std::error_code error;
    if (std::filesystem::create_directories(folder_, error))
      std::filesystem::permissions(folder_, std::filesystem::perms::owner_all, error);
    std::random_device random;
    const std::filesystem::path draft =
        folder_ / (hexadecimal((std::uint64_t{random()} << 32U) | random()) + draft_extension);
    std::FILE* const file = std::fopen(draft.string().c_str(), "wbx");
    if (file == nullptr) return;
    const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
    if (std::fclose(file) == 0 && written) {
      mark_as_used(draft);
      std::filesystem::rename(draft, path_of(key), error);
    }
    std::filesystem::remove(draft, error);
    shrink();
  }

 private:
  static constexpr const char* entry_extension = ".program";
  static constexpr const char* draft_extension = ".draft";

  static std::filesystem::path default_folder() {
    const auto setting = [](const char* name) {
      const char* const value = std::getenv(name);
      return std::filesystem::path{value != nullptr ? value : ""};
    };
    const std::filesystem::path chosen = setting("CULVERT_COMPILE_CACHE");
    if (!chosen.empty()) return chosen == "off" ? "" : chosen;
    for (const std::filesystem::path& base :
         {setting("XDG_CACHE_HOME"), setting("LOCALAPPDATA"), setting("HOME") / ".cache"}) {
      if (base.is_absolute()) return base / "culvert";
    }
    return {};
  }

  static std::string hexadecimal(std::uint64_t number) {
    std::string digits(16, '0');
    for (std::size_t i = digits.size(); i-- != 0; number /= 16)
      digits[i] = "0123456789abcdef"[number % 16];
    return digits;
  }

  static bool are_unchanged(const std::vector<Dependency>& dependencies) {
    return std::all_of(dependencies.begin(), dependencies.end(), [](const Dependency& file) {
      const std::optional<std::string> now = read_whole_file(file.path);
      return (now ? digest_of(*now) : 0) == file.digest;
    });
  }

  static void mark_as_used(const std::filesystem::path& path) {
    std::error_code ignored;
    std::filesystem::last_write_time(path, std::filesystem::file_time_type::clock::now(), ignored);
  }

  [[nodiscard]] std::filesystem::path path_of(std::string_view key) const {
    return folder_ / (hexadecimal(digest_of(key)) + entry_extension);
  }

  /// Removes the oldest entries, and the drafts of processes that died, until the rest fits.
  void shrink() const {
    struct File {
      std::filesystem::file_time_type used;
      std::uintmax_t size;
      std::filesystem::path path;
    };
    std::vector<File> files;
    std::uintmax_t total = 0;
    std::error_code error;
    for (std::filesystem::directory_iterator at{folder_, error}, end; !error && at != end;
         at.increment(error)) {
      const std::filesystem::path extension = at->path().extension();
      if (extension != entry_extension && extension != draft_extension) continue;
      std::error_code gone;  // Another process may be removing it.
      const std::uintmax_t size = at->file_size(gone);
      if (gone) continue;
      files.push_back({at->last_write_time(gone), size, at->path()});
      total += size;
    }
    std::sort(files.begin(), files.end(),
              [](const File& a, const File& b) { return a.used > b.used; });
    for (; total > max_bytes_; files.pop_back()) {
      std::filesystem::remove(files.back().path, error);
      total -= files.back().size;
    }
  }

  std::filesystem::path folder_;
  std::uint64_t max_bytes_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

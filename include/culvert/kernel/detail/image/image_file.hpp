#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/kernel/detail/image/image.hpp>

#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The contents of a regular file within the size limit. Anything else is refused unopened, since a
/// pipe or a device may never end.
inline Result<std::string> read_image_file(const std::string& path, const Call& call) {
  const auto system_failure = [&] {
    const int code = errno;
    return call.fail(code == ENOENT ? cudaErrorFileNotFound : cudaErrorOperatingSystem,
                     {"it cannot be read: ", std::generic_category().message(code)});
  };
  if (path.find('\0') != std::string::npos) return call.invalid({"the path has a NUL in it"});
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return system_failure();
  if ((status.st_mode & S_IFMT) == S_IFDIR) return call.invalid({"it is a folder, not a file"});
  if ((status.st_mode & S_IFMT) != S_IFREG) return call.invalid({"it is not a regular file"});
  const auto size = static_cast<std::size_t>(status.st_size);
  if (const std::string problem = image_size_problem(size); !problem.empty())
    return call.fail(cudaErrorInvalidKernelImage, {problem});

  std::FILE* const file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return system_failure();
  const ScopeExit close{[file] { static_cast<void>(std::fclose(file)); }};
  std::string bytes(size, '\0');
  bytes.resize(std::fread(bytes.data(), 1, size, file));
  if (std::ferror(file) != 0) return system_failure();
  return bytes;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

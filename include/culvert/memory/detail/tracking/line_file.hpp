#pragma once

#include <culvert/core/detail/call.hpp>
#include <culvert/core/path.hpp>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <system_error>

#if defined(_WIN32)
#include <io.h>
#else
#include <unistd.h>
#include <csignal>
#endif

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// A file that holds only whole lines: each goes to the system in one call, and one that did not
/// fit is taken back.
class LineFile {
 public:
  static Result<LineFile> create(const Path& path, const Call& call) {
    LineFile made;
    made.name_ = path.string();
    made.file_.reset(std::fopen(made.name_.c_str(), "wb"));
    if (!made.file_) return made.failure(errno, call);
    static_cast<void>(std::setvbuf(made.file_.get(), nullptr, _IONBF, 0));
    return made;
  }

  Result<void> append(const std::string& line, const Call& call) {
    if (std::fwrite(line.data(), 1, line.size(), file_.get()) == line.size()) {
      size_ += static_cast<long long>(line.size());
      return {};
    }
    const int cause = errno;
    std::clearerr(file_.get());
#if defined(_WIN32)
    if (_chsize_s(_fileno(file_.get()), size_) == 0) _fseeki64(file_.get(), size_, SEEK_SET);
#else
    if (ftruncate(fileno(file_.get()), size_) == 0) fseeko(file_.get(), size_, SEEK_SET);
#endif
    return failure(cause, call);
  }

  /// Makes a size limit or a closed pipe an error of this thread's writes, not the process's end.
  static void block_signals_on_this_thread() noexcept {
#if !defined(_WIN32)
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGXFSZ);
    sigaddset(&blocked, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
#endif
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const noexcept { static_cast<void>(std::fclose(file)); }
  };

  [[nodiscard]] Error failure(int cause, const Call& call) const {
    return call.fail(cause == ENOENT ? cudaErrorFileNotFound : cudaErrorOperatingSystem,
                     {"cannot write \"", name_, "\": ", std::generic_category().message(cause)});
  }

  std::unique_ptr<std::FILE, Close> file_;
  std::string name_;
  long long size_ = 0;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

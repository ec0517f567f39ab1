#pragma once

#include <culvert/core/detail/text.hpp>
#include <culvert/core/print.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// A place in the caller's source. Pass one on to make errors point at your own callers.
class Location {
 public:
  /// As a default argument, the place of the call.
  static constexpr Location current(const char* file = __builtin_FILE(),
                                    unsigned line = __builtin_LINE()) noexcept {
    return {file, line};
  }

  /// `file` is not copied.
  constexpr Location(const char* file, unsigned line) noexcept : file_(file), line_(line) {}

  /// From a `std::source_location`.
  template <class Source>
    requires requires(const Source& source) { source.column(), source.file_name(); }
  constexpr Location(const Source& source) noexcept : Location(source.file_name(), source.line()) {}

  /// The path as the compiler was given it.
  [[nodiscard]] constexpr const char* file_name() const noexcept { return file_; }
  /// Counted from 1.
  [[nodiscard]] constexpr unsigned line() const noexcept { return line_; }

 private:
  friend std::string culvert_describe(const Location& where);

  const char* file_;
  unsigned line_;
};

/// @cond
inline std::string culvert_describe(const Location& where) {
  const std::string_view path = where.file_;
  return detail::text({path.substr(path.find_last_of("/\\") + 1), ":", where.line_});
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

// Which files a compilation may read. NVRTC does not say, so this follows every `#include`,
// whatever `#if` it is under, to every place where it could be found.

#include <culvert/interop/detail/compile/compile_cache.hpp>

#include <filesystem>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class IncludeScan {
 public:
  /// `source` is the name of the main source.
  IncludeScan(const std::filesystem::path& source, const std::vector<std::string>& flags) {
    folders_.emplace_back();  // The current one.
    folders_.push_back(source.parent_path());
    for (const std::string& folder : values_of(flags, "-I", "--include-path"))
      folders_.emplace_back(folder);
    for (const std::string& name : values_of(flags, "-include", "--pre-include")) follow(name, {});
    for (const std::string& flag : flags) is_complete_ = is_complete_ && !tells_the_time(flag);
  }

  /// Follows what `text`, which is called `name`, includes, and what that includes.
  void add_source(const std::filesystem::path& name, std::string_view text) {
    read_directives(text, name.parent_path());
    while (!unread_.empty()) {
      const std::filesystem::path path = std::move(unread_.back());
      unread_.pop_back();
      const std::optional<std::string> contents = read_whole_file(path);
      dependencies_.push_back({path.string(), contents ? digest_of(*contents) : 0});
      if (contents) read_directives(*contents, path.parent_path());
    }
  }

  /// False if the result may depend on more: a macro names a file, or the source tells the time.
  [[nodiscard]] bool is_complete() const noexcept { return is_complete_; }
  [[nodiscard]] const std::vector<Dependency>& dependencies() const noexcept {
    return dependencies_;
  }

 private:
  static constexpr std::string_view blanks = " \t";

  static std::string_view without(std::string_view leading, std::string_view text) noexcept {
    const std::size_t first = text.find_first_not_of(leading);
    return first == std::string_view::npos ? std::string_view{} : text.substr(first);
  }

  static bool tells_the_time(std::string_view text) noexcept {
    return text.find("__TIME") != std::string_view::npos ||
           text.find("__DATE__") != std::string_view::npos;
  }

  /// An option's value is in its own flag, after nothing, `=` or a space, or else is the next flag.
  static std::vector<std::string> values_of(const std::vector<std::string>& flags,
                                            std::string_view short_form,
                                            std::string_view long_form) {
    std::vector<std::string> values;
    for (std::size_t i = 0; i < flags.size(); ++i) {
      const std::string_view flag = without(blanks, flags[i]);
      const std::string_view form = flag.starts_with(short_form) ? short_form : long_form;
      if (!flag.starts_with(form)) continue;
      std::string_view value = without("= \t\"", flag.substr(form.size()));
      if (value.empty() && i + 1 < flags.size()) value = flags[++i];
      values.emplace_back(value.substr(0, value.find_last_not_of(" \t\"") + 1));
    }
    return values;
  }

  void follow(const std::filesystem::path& name, const std::filesystem::path& beside) {
    const auto consider = [&](const std::filesystem::path& folder) {
      std::filesystem::path path = folder / name;
      // Or a cycle through `..` would never end.
      std::error_code error;
      const std::filesystem::path unique = std::filesystem::weakly_canonical(path, error);
      if (seen_.insert((error ? path : unique).string()).second) unread_.push_back(std::move(path));
    };
    if (!beside.empty()) consider(beside);
    if (!searched_.insert(name.string()).second) return;
    for (const std::filesystem::path& folder : folders_) consider(folder);
  }

  void read_directives(std::string_view text, const std::filesystem::path& folder) {
    constexpr std::string_view word = "include";
    is_complete_ = is_complete_ && !tells_the_time(text);
    for (std::size_t at = 0; (at = text.find(word, at)) != std::string_view::npos;) {
      const std::size_t line = text.rfind('\n', at) + 1;
      const std::string_view before = without(blanks, text.substr(line, at - line));
      at += word.size();
      const std::string_view lead = before.substr(0, before.find_last_not_of(blanks) + 1);
      // A byte-order mark or a comment may stand before the `#`, and a comment after it.
      const bool is_directive =
          lead == "#" || lead == "\xef\xbb\xbf#" ||
          (lead.find("*/") != lead.npos &&
           (lead.ends_with('#') || (lead.starts_with('#') && lead.ends_with("*/"))));
      std::string_view rest = text.substr(at);
      if (rest.starts_with("_next")) rest.remove_prefix(5);
      rest = without(" \t(", rest);
      // Whatever leads it: a needless dependency does no harm.
      if (rest.starts_with('"') || rest.starts_with('<')) {
        const bool quoted = rest[0] == '"';
        follow(rest.substr(1, rest.find_first_of("\">\n", 1) - 1), quoted ? folder : "");
      } else if (is_directive && !without("_", rest).starts_with("THRUST_")) {
        // Thrust's macros name its own files, which change only with its version header.
        is_complete_ = false;
      }
    }
  }

  std::vector<std::filesystem::path> folders_;
  std::unordered_set<std::string> searched_;  ///< The names that were looked for in `folders_`.
  std::unordered_set<std::string> seen_;
  std::vector<std::filesystem::path> unread_;
  std::vector<Dependency> dependencies_;
  bool is_complete_ = true;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

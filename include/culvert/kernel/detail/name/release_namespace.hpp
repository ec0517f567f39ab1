#pragma once

#include <culvert/core/detail/config.hpp>

#include <initializer_list>
#include <string_view>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Whether `word` is the inline namespace of some release, which users neither write nor read.
constexpr bool is_release_namespace(std::string_view word) {
  for (const std::string_view dialect : {"_old_abi", "_debug"}) {
    if (word.ends_with(dialect)) word.remove_suffix(dialect.size());
  }
  return word.size() > 1 && word[0] == 'v' &&
         word.find_first_not_of("0123456789_", 1) == std::string_view::npos;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#pragma once

#include <culvert/core/detail/config.hpp>

#include <cstddef>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The largest module image that is loaded, and the most that one of its parts may decompress to.
inline constexpr std::size_t max_image_bytes = std::size_t{1} << 30U;

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

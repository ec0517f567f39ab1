#pragma once

#include <culvert/core/print.hpp>

namespace culvert {  // Kernels take what follows: see CULVERT_DETAIL_TAGGED.

/// The form of an array, a texture or a surface, which decides its coordinates.
enum class Geometry : unsigned char {
  line,           ///< x
  plane,          ///< x, y
  volume,         ///< x, y, z
  layered_line,   ///< x, layer
  layered_plane,  ///< x, y, layer
  cube,           ///< A direction x, y, z. Its memory is six square slices.
  layered_cube,   ///< A direction x, y, z, and a layer.
  buffer,         ///< An index into a flat buffer. For textures alone.
};

}  // namespace culvert

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// @cond
inline std::string culvert_describe(Geometry geometry) {
  constexpr const char* names[] = {"line",          "plane", "volume",       "layered line",
                                   "layered plane", "cube",  "layered cube", "buffer"};
  return names[static_cast<int>(geometry)];
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

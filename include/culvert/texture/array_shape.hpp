#pragma once

#include <culvert/memory/span.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// The size of an `Array`, in elements. What its geometry lacks stays 1.
struct ArrayShape {
  Count width = 0;   ///< For a cube, its edge.
  Count height = 1;  ///< Of a plane or a volume.
  Count depth = 1;   ///< Of a volume.
  Count layers = 1;  ///< Of a layered geometry.
  Count levels = 1;  ///< More than 1 make a mipmap, each level half the size of the one before.
};

/// @cond
inline std::string culvert_describe(const ArrayShape& shape) {
  return detail::text({"ArrayShape(", to_string(shape.width), " x ", to_string(shape.height), " x ",
                       to_string(shape.depth), ", ", to_string(shape.layers), " layers, ",
                       to_string(shape.levels), " levels)"});
}
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

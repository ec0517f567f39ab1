#pragma once

#include <culvert/core/detail/text.hpp>
#include <culvert/texture/texture_options.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY std::string culvert_describe(Addressing addressing) {
  constexpr const char* names[] = {"clamp", "border", "wrap", "mirror"};
  return names[static_cast<int>(addressing)];
}

CULVERT_DETAIL_BODY std::string culvert_describe(TextureFilter filter) {
  return filter == TextureFilter::linear ? "linear" : "nearest";
}

CULVERT_DETAIL_BODY std::string culvert_describe(const AxisAddressing& addressing) {
  return detail::text(
      {to_string(addressing.x), " x ", to_string(addressing.y), " x ", to_string(addressing.z)});
}

CULVERT_DETAIL_BODY std::string culvert_describe(const TextureOptions& options) {
  return detail::text(
      {"TextureOptions(", to_string(options.addressing), ", ", to_string(options.filter),
       options.normalized_coordinates ? ", normalized coordinates" : "",
       options.normalized_values ? ", normalized values" : "", options.srgb ? ", sRGB" : "", ")"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

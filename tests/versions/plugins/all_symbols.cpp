// Never linked. It emits the members of the types whose names are the same in every release.

#include <culvert/culvert.hpp>
#include <culvert/graph/switch.hpp>
#include <culvert/memory/span_3d.hpp>
#include <culvert/texture/surface.hpp>
#include <culvert/texture/texture.hpp>

#include <cstdint>
#include <string>

namespace cu = culvert;

template class cu::Span<int>;
template class cu::Span2D<int>;
template class cu::Span3D<int>;
template class cu::TextureView<float>;
template class cu::SurfaceView<float>;
template class cu::BasicFlagView<std::uint32_t>;

std::string use_member_templates(cu::Span<int> span, cu::Span2D<int> rows, cu::FlagView flag,
                                 cu::Condition condition, cu::Comparison comparison, int n) {
  const cu::Span<const int> constant = span;
  const cu::Span2D<const int> constant_rows = rows;
  const cu::Extent extent{n, span[0], rows(0, 0)};
  const volatile std::uint32_t* const word = flag;
  const cu::Count count = *word + condition.native();
  const cu::Span<int> empty;
  const cu::Span2D<int> no_rows;
  const bool same = extent == cu::Extent{dim3(extent)};
  return cu::to_string(constant) + cu::to_string(constant_rows) + cu::to_string(flag) +
         cu::to_string(condition) + cu::to_string(comparison) + cu::to_string(extent) +
         cu::to_string(count) + cu::to_string(span.as<char>()) +
         (same ? cu::to_string(empty) : cu::to_string(no_rows));
}

// Culvert is included here as well, so that the device linker sees it twice.
#include "units.hpp"

namespace separable {

__device__ void square_at(cu::Span<int> values, unsigned index) { values[index] *= values[index]; }

}  // namespace separable

#pragma once

// The headers of this layer, which culvert.hpp leaves out, for the compiled library.

#include <culvert/texture/surface.hpp>
#include <culvert/texture/tensor_map.hpp>
#include <culvert/texture/texture.hpp>

#pragma once

// The headers of this layer that culvert.hpp leaves out, for the compiled library.

#include <culvert/memory/growable_buffer.hpp>

#pragma once

// The headers of this layer, which culvert.hpp leaves out, for the compiled library.

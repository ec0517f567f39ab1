// All of Culvert's bodies, for programs that are compiled with CULVERT_COMPILED. Each program and
// each shared library links a copy of its own.

#define CULVERT_DETAIL_BUILDING
#include <culvert/culvert.hpp>
#include <culvert/memory/detail/optional.hpp>
#include <culvert/texture/detail/optional.hpp>

// All of Culvert's bodies, for programs that are compiled with CULVERT_COMPILED. Each program and
// each shared library links a copy of its own.

#define CULVERT_DETAIL_BUILDING
#include <culvert/core/device_info.hpp>
#include <culvert/culvert.hpp>
#include <culvert/diagnostics/timing.hpp>
#include <culvert/diagnostics/trace.hpp>
#include <culvert/graph/graph_builder.hpp>
#include <culvert/memory/detail/optional.hpp>
#include <culvert/memory/read_back_async.hpp>
#include <culvert/stream/partition.hpp>
#include <culvert/texture/detail/optional.hpp>

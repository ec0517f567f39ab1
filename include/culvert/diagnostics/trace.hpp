#pragma once

#include <culvert/core/path.hpp>
#include <culvert/diagnostics/checks.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Starts a trace of the whole process in the Trace Event format, as `CULVERT_TRACE` does. `%p` in
/// `path` stands for the process id. An error if the file cannot be created, or if a trace is being
/// written already. A later failure to write goes to the error handler, and ends the trace.
Result<void> start_trace(const Path& path, Location where = Location::current());

/// Finishes the file, and gives the first failure to write it. Does nothing without a trace. It
/// does not wait for the GPU: work that is not done is marked as unfinished.
Result<void> stop_trace(Location where = Location::current());

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/diagnostics/detail/checks.ipp>
#endif

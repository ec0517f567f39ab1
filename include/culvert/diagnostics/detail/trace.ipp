#pragma once

#include <culvert/diagnostics/detail/monitor.hpp>
#include <culvert/diagnostics/trace.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<void> start_trace(const Path& path, Location where) {
  return detail::monitoring::Monitor::get().start_trace(path, {"start_trace", where});
}

CULVERT_DETAIL_BODY Result<void> stop_trace(Location where) {
  return detail::monitoring::Monitor::get().stop_trace({"stop_trace", where});
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE

#pragma once

#include <culvert/graph/replay.hpp>

namespace testing {

/// Has a `Replay` hold its notes back on any stream, as on one whose handle a `Gate` has taken.
inline constexpr culvert::ReplayOptions trusting{.raw_calls = culvert::RawCalls::enqueued};

}  // namespace testing

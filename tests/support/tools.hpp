#pragma once

namespace testing {

/// With CULVERT_COMPUTE_SANITIZER set, makes the order of graph launches visible to that tool, and
/// collects at the end of the run. Needs the driver loaded.
void prepare_for_tools();

}  // namespace testing

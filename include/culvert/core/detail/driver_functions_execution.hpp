#pragma once

// clang-format off
#define CULVERT_DETAIL_EXECUTION_FUNCTIONS(X)
// clang-format on

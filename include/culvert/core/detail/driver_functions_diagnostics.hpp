#pragma once

// clang-format off
#define CULVERT_DETAIL_DIAGNOSTICS_FUNCTIONS(X)
// clang-format on

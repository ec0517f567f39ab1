#pragma once

// clang-format off
#define CULVERT_DETAIL_MEMORY_FUNCTIONS(X)
// clang-format on

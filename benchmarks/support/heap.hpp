#pragma once

#include <cstddef>

namespace bench {

/// How often this thread has called `operator new`, which heap.cpp replaces.
std::size_t heap_allocations() noexcept;

}  // namespace bench

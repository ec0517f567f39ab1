// A plugin whose one visible symbol gives the address of its process state.

#include <culvert/core/detail/process.hpp>

extern "C" const void* state() { return &culvert::detail::process(); }

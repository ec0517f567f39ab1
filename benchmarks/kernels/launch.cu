// The launch benchmark's kernel once more, to be loaded as a module.

#include "../support/accumulate.cuh"

// Uses only the first layer, so none of its symbols leads the linker to the checks.

#include <culvert/core/error.hpp>

int main() { return culvert::Error{cudaErrorInvalidValue, "a test"}.message().empty() ? 1 : 0; }

#pragma once

#include <culvert/culvert.hpp>

#include <cstddef>
#include <span>
#include <vector>

/// How many times `add_steps` runs the kernel.
inline constexpr int steps = 5;

/// Runs the kernel `add_step` of `image` on `values`, by way of every layer of Culvert.
culvert::Result<std::vector<int>> add_steps(std::span<const std::byte> image,
                                            const std::vector<int>& values);

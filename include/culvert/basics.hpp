#pragma once

/// @file
/// Errors, streams, events, buffers, copies, read-backs and `launch`. It compiles much faster than
/// `culvert.hpp`, but brings no checks: a program has those if any of its files includes
/// `culvert.hpp` or `culvert/diagnostics/checks.hpp`, or if it links `culvert::compiled`.

#include <culvert/core/detail/config.hpp>

#if defined(CULVERT_DETAIL_SUPPORTED) || defined(DOXYGEN)
#include <culvert/core/check.hpp>
#include <culvert/core/device.hpp>
#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>
#include <culvert/stream/stream.hpp>
#endif

#pragma once

// The headers of this layer that culvert.hpp leaves out, for the compiled library.

#include <culvert/memory/buffer_3d.hpp>
#include <culvert/memory/copy_batch.hpp>
#include <culvert/memory/detail/sharing/loan.hpp>
#include <culvert/memory/growable_buffer.hpp>
#include <culvert/memory/shared_pool.hpp>

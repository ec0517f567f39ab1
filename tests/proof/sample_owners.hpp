#pragma once

// A module and a library handle that are cheap to make.

#include "support/testing.hpp"

#include <culvert/kernel/module.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/resources/resources.hpp>

namespace testing {

/// The kernel `store(int* out)` sets `out[threadIdx.x]` to 7.
inline cu::Result<cu::Function<void(int*)>> load_store_kernel() {
  const char* const ptx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry store(.param .u64 out) {
  .reg .b32 %r<3>;
  .reg .b64 %rd<4>;
  ld.param.u64 %rd1, [out];
  mov.u32 %r1, %tid.x;
  mul.wide.u32 %rd2, %r1, 4;
  add.s64 %rd3, %rd1, %rd2;
  mov.u32 %r2, 7;
  st.u32 [%rd3], %r2;
  ret;
}
)";
  CULVERT_ASSIGN(const auto loaded, cu::Module::load(ptx));
  return loaded.function<void(int*)>("store");
}

/// Like a library's handle: it has scratch memory, and its destructor is taken to block.
struct ScratchHandle {
  static cu::Result<ScratchHandle> create(const cu::Resources& resources,
                                          const cu::StreamRef& setup) {
    CULVERT_ASSIGN(auto zeros, cu::Buffer<int>::zeros(setup, 64, resources.workspace()));
    return ScratchHandle{std::move(zeros)};
  }

  cu::Buffer<int> scratch;
};

}  // namespace testing

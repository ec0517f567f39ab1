# Kernels built for an old GPU, whatever the build's own architectures are.
culvert_add_library(old_binary_kernel STATIC SOURCES alone/old_binary.cu)
culvert_add_library(old_ptx_kernel STATIC SOURCES alone/old_ptx.cu)
set_target_properties(old_binary_kernel PROPERTIES CUDA_ARCHITECTURES 75-real)
set_target_properties(old_ptx_kernel PROPERTIES CUDA_ARCHITECTURES 75-virtual)

# A program of its own, since heap.cpp replaces operator new.
culvert_add_tests(launch_alone SOURCES alone/heap.cpp alone/old_targets.cpp
  LINKS old_binary_kernel old_ptx_kernel)

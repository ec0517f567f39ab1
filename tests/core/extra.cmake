# Kernels built for an old GPU, whatever the build's own architectures are.
culvert_add_library(old_binary_kernel STATIC SOURCES alone/old_binary.cu)
culvert_add_library(old_ptx_kernel STATIC SOURCES alone/old_ptx.cu)
set_target_properties(old_binary_kernel PROPERTIES CUDA_ARCHITECTURES 75-real)
set_target_properties(old_ptx_kernel PROPERTIES CUDA_ARCHITECTURES 75-virtual)

culvert_add_library(lto_functor STATIC SOURCES alone/lto_functor.cu)
string(REGEX MATCH "[0-9]+" linked_for "${CMAKE_CUDA_ARCHITECTURES}")
# nvlink looks for NVVM only there, and some packagings of the toolkit have it elsewhere.
if(linked_for GREATER_EQUAL 80 AND EXISTS "${CUDAToolkit_BIN_DIR}/../nvvm/lib64/libnvvm.so")
  set_target_properties(lto_functor PROPERTIES
    CUDA_ARCHITECTURES OFF CUDA_SEPARABLE_COMPILATION ON CUDA_RESOLVE_DEVICE_SYMBOLS ON)
  target_compile_options(lto_functor PRIVATE -gencode=arch=compute_80,code=lto_80)
  target_link_options(lto_functor PRIVATE "$<DEVICE_LINK:-dlto;-arch=sm_${linked_for}>")
else()
  message(STATUS "No device LTO: lto_functor is built as PTX for 8.0 instead")
  set_target_properties(lto_functor PROPERTIES CUDA_ARCHITECTURES 80-virtual)
endif()

# A program of its own, since heap.cpp replaces operator new.
culvert_add_tests(launch_alone SOURCES alone/heap.cpp alone/old_targets.cpp
  LINKS old_binary_kernel old_ptx_kernel lto_functor)

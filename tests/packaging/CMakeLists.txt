# Programs built in the ways that users build theirs. consumer/ is for scripts/check-packages.

add_subdirectory(host_only)
culvert_test_program("packaging: an embedded kernel runs with static cudart" static_runtime)
culvert_test_program("packaging: an embedded kernel runs with shared cudart" shared_runtime)

if(MSVC)
  return()
endif()

culvert_add_library(separable STATIC SOURCES mixed/separable_kernel.cu mixed/separable_function.cu)
set_target_properties(separable PROPERTIES
  CUDA_SEPARABLE_COMPILATION ON CUDA_RESOLVE_DEVICE_SYMBOLS ON)

# The linker keeps the first copy of an inline function, so the odd ones out come first. Nothing is
# inlined, or there would be no copies to confuse.
culvert_add_tests(packaging LINKS separable
  SOURCES mixed/no_exceptions.cpp mixed/per_thread.cu mixed/cxx23.cpp mixed/mixed_test.cpp)
culvert_host_options(packaging_test PRIVATE -fno-inline)
set_property(SOURCE mixed/no_exceptions.cpp PROPERTY COMPILE_OPTIONS -fno-exceptions -fno-rtti)
set_property(SOURCE mixed/per_thread.cu PROPERTY COMPILE_OPTIONS --default-stream=per-thread)
set_property(SOURCE mixed/cxx23.cpp PROPERTY COMPILE_OPTIONS -std=c++23)

foreach(name launch pointers)
  target_sources(benchmark_${name} PRIVATE "${CMAKE_CURRENT_LIST_DIR}/support/heap.cpp")
endforeach()

# A launch must cost the same in both modes.
culvert_add_program(benchmark_launch_header_only MODE header_only SOURCES launch.cu support/heap.cpp)
culvert_embed_kernels(benchmark_launch_header_only NAME launch_kernels SOURCE kernels/launch.cu)
culvert_set_up_benchmark(benchmark_launch_header_only)
set_target_properties(benchmark_launch_header_only PROPERTIES
  OUTPUT_NAME launch_header_only EXPORT_COMPILE_COMMANDS OFF)

set(CULVERT_RMM_DIR "" CACHE PATH "An install prefix of RMM and spdlog, to time allocation against")
if(CULVERT_RMM_DIR)
  add_library(benchmark_rmm STATIC support/rmm/pool.cu)
  target_include_directories(benchmark_rmm SYSTEM PRIVATE support/rmm "${CULVERT_RMM_DIR}/include")
  target_compile_options(benchmark_rmm PRIVATE -O2 -w)
  target_compile_definitions(benchmark_rmm PRIVATE NDEBUG INTERFACE CULVERT_HAVE_RMM)
  set_target_properties(benchmark_rmm PROPERTIES CUDA_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(benchmark_allocation PRIVATE benchmark_rmm)
endif()

list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_include)
set_property(TARGET benchmark_execution APPEND PROPERTY
  COMPILE_DEFINITIONS "CUDA_INCLUDE=\"${cuda_include}\"")

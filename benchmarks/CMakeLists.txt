# Each file is one program, optimised whatever the build type. ctest does not run them.

culvert_add_folder_of_programs(benchmark benchmarks)
foreach(benchmark IN LISTS benchmarks)
  culvert_host_options(benchmark_${benchmark} PRIVATE -O2)
  target_compile_definitions(benchmark_${benchmark} PRIVATE NDEBUG)
  target_include_directories(benchmark_${benchmark} PRIVATE .)
  target_link_libraries(benchmark_${benchmark} PRIVATE $<TARGET_NAME_IF_EXISTS:culvert_cccl>)
endforeach()
culvert_include_extra("${CMAKE_CURRENT_SOURCE_DIR}")

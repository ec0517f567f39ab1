# Each file is one program, optimised whatever the build type. ctest does not run them.

option(CULVERT_OPTIMISE_BENCHMARKS "Off only to check quickly that they compile" ON)
mark_as_advanced(CULVERT_OPTIMISE_BENCHMARKS)

function(culvert_optimise target)
  if(CULVERT_OPTIMISE_BENCHMARKS)
    culvert_host_options(${target} PRIVATE -O2)
  endif()
  target_compile_definitions(${target} PRIVATE NDEBUG)
endfunction()

function(culvert_set_up_benchmark target)
  culvert_optimise(${target})
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE $<TARGET_NAME_IF_EXISTS:culvert_cccl>)
endfunction()

if(CULVERT_OPTIMISE_BENCHMARKS)
  culvert_use_bodies(culvert_optimised_bodies)
  culvert_optimise(culvert_optimised_bodies)
endif()

culvert_add_folder_of_programs(benchmark benchmarks)
foreach(benchmark IN LISTS benchmarks)
  culvert_set_up_benchmark(benchmark_${benchmark})
endforeach()
culvert_include_extra("${CMAKE_CURRENT_SOURCE_DIR}")

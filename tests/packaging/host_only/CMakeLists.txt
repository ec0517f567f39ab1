# A project with only the CXX language that launches an embedded kernel, with either cudart.
# It is built against an installed Culvert by scripts/check-packages, and as part of the tests.
cmake_minimum_required(VERSION 3.25)
project(host_only LANGUAGES CXX)
enable_testing()

if(NOT TARGET culvert::culvert)
  find_package(culvert REQUIRED)
endif()

add_library(host_only_code OBJECT main.cpp every_layer.cpp)
target_link_libraries(host_only_code PRIVATE culvert::culvert)
target_compile_definitions(host_only_code PRIVATE STEP=3)
culvert_embed_kernels(host_only_code NAME add_step_image SOURCE add_step.cu)

foreach(runtime static shared)
  add_executable(${runtime}_runtime)
  set_target_properties(${runtime}_runtime PROPERTIES CUDA_RUNTIME_LIBRARY ${runtime})
  target_link_libraries(${runtime}_runtime PRIVATE host_only_code culvert::culvert)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    target_link_options(${runtime}_runtime PRIVATE LINKER:--no-as-needed)
    set(test "packaging: a program needs no CUDA library but cudart, here ${runtime}")
    add_test(NAME "${test}"
      COMMAND "${CMAKE_COMMAND}" "-DPROGRAM=$<TARGET_FILE:${runtime}_runtime>" -DRUNTIME=${runtime}
        "-DOBJDUMP=${CMAKE_OBJDUMP}" -P "${CMAKE_CURRENT_SOURCE_DIR}/ExpectOnlyCudart.cmake")
    set_tests_properties("${test}" PROPERTIES LABELS packaging TIMEOUT 60)
  endif()
endforeach()

# Tests are found by where they lie: see docs/development.md.

include("${PROJECT_SOURCE_DIR}/cmake/ObtainCatch2.cmake")
include_directories("${CMAKE_CURRENT_SOURCE_DIR}")

# Shared helpers and kernels.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp support/*.cu)
culvert_add_library(culvert_test_support STATIC SOURCES ${support_sources} LINKS Catch2::Catch2)
culvert_include_extra("${CMAKE_CURRENT_SOURCE_DIR}/support")

# A header-only program needs header-only helpers, or the compiled bodies would replace its own.
if(CULVERT_HEADER_ONLY_PROGRAMS)
  add_library(culvert_header_only_support ALIAS culvert_test_support)
else()
  culvert_add_library(culvert_header_only_support STATIC MODE header_only
    SOURCES ${support_sources} LINKS Catch2::Catch2)
  set_target_properties(culvert_header_only_support PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

# A precompiled header for the .cpp tests. Culvert's headers stay out of it: they would save about a
# tenth of a file's time, and become system headers, whose warnings are not shown.
file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
culvert_add_program(culvert_precompiled MODE header_only
  SOURCES "${CMAKE_CURRENT_BINARY_DIR}/precompiled.cpp" LINKS Catch2::Catch2WithMain)
target_precompile_headers(culvert_precompiled PRIVATE
  <algorithm> <atomic> <chrono> <functional> <future> <memory> <mutex> <random> <span> <sstream>
  <thread> <vector> <catch2/catch_test_macros.hpp> <catch2/generators/catch_generators.hpp>
  <catch2/matchers/catch_matchers_string.hpp>)

# What is above is built only for the groups that need it.
culvert_take_targets(shared)

# culvert_add_tests(<name> [MODE <mode>] SOURCES <file>... [LINKS <library>...])
# Makes the Catch2 program <name>_test, and a test of each of its cases.
function(culvert_add_tests name)
  set(support culvert_test_support)
  if("${ARGN}" MATCHES "MODE;header_only")
    set(support culvert_header_only_support)
  endif()
  culvert_add_program(${name}_test ${ARGN} LINKS ${support} Catch2::Catch2WithMain)
  culvert_test_cases(${name} ${name}_test)
endfunction()

foreach(folder core lifetime work stream memory kernel graph resources texture diagnostics proof)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp ${folder}/*_test.cu)
  if(sources)
    culvert_begin_group(${folder} DEFAULT)
    culvert_add_tests(${folder} SOURCES ${sources})
    target_precompile_headers(${folder}_test REUSE_FROM culvert_precompiled)
    culvert_include_extra("${CMAKE_CURRENT_SOURCE_DIR}/${folder}")
    culvert_end_group()
  endif()
endforeach()

# Some of each layer's tests run header-only as well.
if(NOT CULVERT_HEADER_ONLY_PROGRAMS)
  culvert_begin_group(header_only)
  culvert_add_tests(header_only MODE header_only SOURCES
    core/error_test.cpp stream/launch_host_test.cpp memory/buffer_test.cpp kernel/launch_test.cu
    graph/replay_test.cpp resources/workspace_test.cpp)
  target_precompile_headers(header_only_test REUSE_FROM culvert_precompiled)
  set_target_properties(header_only_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  culvert_end_group()
endif()

# Each neighbour is a program of its own, linked to the toolkit libraries that its name holds.
culvert_begin_group(interop)
file(GLOB sources CONFIGURE_DEPENDS interop/*_test.cpp interop/*_test.cu)
foreach(source IN LISTS sources)
  string(REGEX REPLACE "^.*/(.*)_test\\.[a-z]+$" "\\1" name "${source}")
  string(REGEX MATCHALL "cublas|cusolver|cusparse|nvrtc" libraries ${name})
  if(name MATCHES "cccl")
    if(NOT TARGET culvert_cccl)
      continue()
    endif()
    list(APPEND libraries culvert_cccl)
  endif()
  culvert_can_build(possible ${name}_test "${source}")
  if(NOT possible)
    continue()
  endif()
  culvert_add_tests(${name} SOURCES "${source}" LINKS ${libraries})
  if(source MATCHES "\\.cpp$")
    target_precompile_headers(${name}_test REUSE_FROM culvert_precompiled)
  endif()
endforeach()
culvert_include_extra("${CMAKE_CURRENT_SOURCE_DIR}/interop")
culvert_end_group()

culvert_add_group_folder(compile_fail compile_fail)
culvert_add_group_folder(packaging packaging)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  culvert_add_group_folder(versions versions)
  option(CULVERT_BUILD_SIMULATOR "Build the tests that run on the simulated driver" ON)
  if(CULVERT_BUILD_SIMULATOR)
    culvert_add_group_folder(simulated simulator)
  endif()
endif()

cmake_minimum_required(VERSION 3.25...3.31)

file(READ include/culvert/version.hpp version_header)
string(REGEX MATCH "MAJOR ([0-9]+).*MINOR ([0-9]+).*PATCH ([0-9]+)" _ "${version_header}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/culvert/version.hpp)

project(culvert
  VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2}.${CMAKE_MATCH_3}
  DESCRIPTION "A header-only C++20 library over the CUDA runtime"
  LANGUAGES CXX)

option(CULVERT_BUILD_TESTS "Build Culvert's tests" ${PROJECT_IS_TOP_LEVEL})
option(CULVERT_BUILD_EXAMPLES "Build Culvert's examples" ${PROJECT_IS_TOP_LEVEL})
option(CULVERT_BUILD_BENCHMARKS "Build Culvert's benchmarks" OFF)
option(CULVERT_INSTALL "Install Culvert's sources and CMake package" ${PROJECT_IS_TOP_LEVEL})

set(builds_programs OFF)
if(CULVERT_BUILD_TESTS OR CULVERT_BUILD_EXAMPLES OR CULVERT_BUILD_BENCHMARKS)
  set(builds_programs ON)
  include(cmake/EnableCuda.cmake) # First, so that the toolkit found is the compiler's own.
endif()
find_package(CUDAToolkit REQUIRED)

add_library(culvert INTERFACE)
add_library(culvert::culvert ALIAS culvert)
if(NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(culvert PROPERTIES SYSTEM ON) # As an installed Culvert is.
endif()
target_include_directories(culvert INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")

include(cmake/CulvertRequirements.cmake)
include(cmake/CulvertCompiled.cmake)
include(cmake/CulvertEmbedKernels.cmake)
_culvert_add_requirements(culvert)
_culvert_add_compiled(${PROJECT_VERSION} "${PROJECT_SOURCE_DIR}/include" GLOBAL)

if(CULVERT_INSTALL)
  include(cmake/Install.cmake)
endif()

if(builds_programs)
  enable_testing()
  include(cmake/Development.cmake)
endif()
if(CULVERT_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(CULVERT_BUILD_EXAMPLES)
  culvert_add_group_folder(example examples)
endif()
if(CULVERT_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()

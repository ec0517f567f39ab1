# How Culvert's own tests, examples and benchmarks are built. None of it reaches a consumer.

option(CULVERT_WARNINGS_AS_ERRORS "Treat warnings in Culvert's own programs as errors" OFF)
option(CULVERT_HEADER_ONLY_PROGRAMS "Build Culvert's own programs without the compiled bodies" OFF)
set(CULVERT_SANITIZE "" CACHE STRING "Host sanitizers: `address,undefined` or `thread`")
set(CULVERT_TEST_TIMEOUT 60 CACHE STRING "Seconds that one test may take")
set(CULVERT_DEPS_DIR "${PROJECT_SOURCE_DIR}/.deps" CACHE PATH "Where catch2/ and cccl/ are kept")
set(CULVERT_CCCL_DIR "" CACHE PATH "An install prefix of CCCL 3.2 or later")

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Gives `target` host compiler options, in its C++ and its CUDA sources.
function(culvert_host_options target scope)
  foreach(option IN LISTS ARGN)
    target_compile_options(${target} ${scope} "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${option}>"
      "$<$<COMPILE_LANGUAGE:CXX>:${option}>")
  endforeach()
endfunction()

add_library(culvert_development INTERFACE)
target_link_libraries(culvert_development INTERFACE culvert::culvert)
target_compile_options(culvert_development INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>)
if(MSVC)
  culvert_host_options(culvert_development INTERFACE /W4)
else()
  culvert_host_options(culvert_development INTERFACE -Wall -Wextra -Wconversion -Wshadow)
endif()
set(CMAKE_COMPILE_WARNING_AS_ERROR ${CULVERT_WARNINGS_AS_ERRORS})

string(REPLACE "," ";" sanitizers "${CULVERT_SANITIZE}")
foreach(sanitizer IN LISTS sanitizers)
  culvert_host_options(culvert_development INTERFACE
    -fsanitize=${sanitizer} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  target_link_options(culvert_development INTERFACE $<HOST_LINK:-fsanitize=${sanitizer}>)
endforeach()

# Adds a library like culvert::compiled, but with the warnings and sanitizers above. The compiled
# programs of this folder and those below it link that one, which `culvert_bodies` names.
function(culvert_use_bodies name)
  _culvert_add_bodies(${name} "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(${name} PRIVATE culvert_development)
  set(culvert_bodies ${name} PARENT_SCOPE)
endfunction()

culvert_use_bodies(culvert_development_bodies)

# Gives clang-tidy a command for the one file that has every body.
add_library(culvert_all_bodies OBJECT EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/src/culvert.cpp")
target_link_libraries(culvert_all_bodies PRIVATE culvert_development)

# culvert_cccl exists if there is a CCCL with its own runtime. It comes before the toolkit's CCCL.
if(CULVERT_CCCL_DIR)
  set(cccl_places "${CULVERT_CCCL_DIR}")
else()
  set(cccl_places "${CULVERT_DEPS_DIR}/cccl" ${CUDAToolkit_INCLUDE_DIRS})
endif()
find_path(cccl_include cuda/buffer PATHS ${cccl_places} PATH_SUFFIXES include/cccl include cccl
  NO_DEFAULT_PATH NO_CACHE)
if(cccl_include)
  add_library(culvert_cccl INTERFACE)
  target_include_directories(culvert_cccl INTERFACE "${cccl_include}")
  target_compile_definitions(culvert_cccl INTERFACE CULVERT_HAVE_CCCL_RUNTIME=1)
elseif(CULVERT_CCCL_DIR)
  message(FATAL_ERROR "CULVERT_CCCL_DIR holds no CCCL 3.2 or later: ${CULVERT_CCCL_DIR}")
else()
  message(STATUS "No CCCL 3.2: leaving out what needs it. Set CULVERT_CCCL_DIR to build that too")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/Groups.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/Programs.cmake")

# What lets code that was built with different versions of Culvert work together.

# The next version, as far as it can be known: today's headers with a higher number.
file(READ "${PROJECT_SOURCE_DIR}/include/culvert/version.hpp" header)
math(EXPR patch "${PROJECT_VERSION_PATCH} + 1")
string(REGEX REPLACE "(#define CULVERT_VERSION_PATCH) [0-9]+" "\\1 ${patch}" header "${header}")
file(CONFIGURE OUTPUT next/culvert/version.hpp CONTENT "@header@" @ONLY)

# Compiles `source` to the object library `name`, unoptimised so that inline functions are emitted.
# `build` is header_only, compiled or next.
function(culvert_add_build name build source)
  set(mode header_only)
  if(build STREQUAL "compiled")
    set(mode compiled)
  endif()
  culvert_add_library(${name} OBJECT MODE ${mode} SOURCES "${source}")
  culvert_host_options(${name} PRIVATE -O0)
  if(build STREQUAL "next")
    target_include_directories(${name} BEFORE PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/next")
  endif()
endfunction()

# Adds a test that two lists of object files, each separated by `|`, share no symbol of Culvert's.
function(culvert_test_symbols what first second)
  set(name "versions: ${what} define no symbol in common")
  add_test(NAME "${name}"
    COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" "-DFIRST=${first}" "-DSECOND=${second}"
      -P "${CMAKE_CURRENT_SOURCE_DIR}/ExpectNoCommonSymbols.cmake")
  set_tests_properties("${name}" PROPERTIES LABELS versions TIMEOUT ${CULVERT_TEST_TIMEOUT})
endfunction()

foreach(folder plugins kernel_types dialects)
  culvert_include_extra("${CMAKE_CURRENT_SOURCE_DIR}/${folder}")
endforeach()

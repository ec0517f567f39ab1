# culvert::compiled: the bodies that are not templates, built once with the user's toolchain.

# Writes <layer>.cpp into `folder` for each layer under `headers` that has .ipp files, and sets
# `result` to their paths. CULVERT_COMPILED keeps the headers from including any other bodies.
#
# A linker takes from a static library only the objects that something names. Nothing names the one
# that reads CULVERT_CHECK, so each object names the next, in a ring, and they are linked as one.
function(_culvert_write_layer_sources result headers folder)
  file(GLOB_RECURSE bodies CONFIGURE_DEPENDS RELATIVE "${headers}" "${headers}/culvert/*.ipp")
  if(NOT bodies)
    message(FATAL_ERROR "Culvert's .ipp files are not in ${headers}/culvert")
  endif()
  list(TRANSFORM bodies REPLACE "^culvert/([^/]+)/.*" "\\1" OUTPUT_VARIABLE layers)
  list(REMOVE_DUPLICATES layers)

  set(sources "")
  list(GET layers -1 neighbour)
  foreach(layer IN LISTS layers)
    set(includes ${bodies})
    list(FILTER includes INCLUDE REGEX "^culvert/${layer}/")
    list(JOIN includes ">\n#include <" includes)
    file(CONFIGURE OUTPUT "${folder}/${layer}.cpp" @ONLY CONTENT [[
// Written by CulvertCompiled.cmake.

#include <@includes@>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {
extern const void* const @neighbour@_bodies;
extern const void* const @layer@_bodies;
const void* const @layer@_bodies = &@neighbour@_bodies;
}
]])
    list(APPEND sources "${folder}/${layer}.cpp")
    set(neighbour ${layer})
  endforeach()
  set(${result} "${sources}" PARENT_SCOPE)
endfunction()

# Adds a static library of the bodies under the include folder `headers`, which is built only if
# something links it.
function(_culvert_add_bodies target headers)
  _culvert_write_layer_sources(sources "${headers}" "${CMAKE_CURRENT_BINARY_DIR}/${target}")
  add_library(${target} STATIC EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${target} PRIVATE culvert::culvert)
  target_compile_definitions(${target} PUBLIC CULVERT_COMPILED)
  # A file with one of these is header-only, so the library serves the files that have neither.
  target_compile_options(${target} PRIVATE -U_GLIBCXX_DEBUG -U_GLIBCXX_USE_CXX11_ABI)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    CUDA_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    CXX_SCAN_FOR_MODULES OFF
    EXPORT_COMPILE_COMMANDS OFF)
  if(NOT CMAKE_CXX_COMPILER_LOADED)
    set_source_files_properties(${sources} PROPERTIES LANGUAGE CUDA)
    set_target_properties(${target} PROPERTIES CUDA_STANDARD 20) # For CMake before 3.25.2.
  endif()
endfunction()

# The name that users link is an imported target in front of the library. A target that links it can
# therefore be exported, and whoever imports that one builds the library with their own toolchain.
# Further arguments go to add_library.
function(_culvert_add_compiled version headers)
  string(MAKE_C_IDENTIFIER "culvert_compiled_${version}" bodies)
  if(NOT TARGET ${bodies}) # Another folder of the project may have found the package too.
    if(NOT CMAKE_CXX_COMPILER_LOADED AND NOT CMAKE_CUDA_COMPILER_LOADED)
      return()
    endif()
    _culvert_add_bodies(${bodies} "${headers}")
    set_target_properties(${bodies} PROPERTIES COMPILE_WARNING_AS_ERROR OFF)
  endif()
  add_library(culvert::compiled INTERFACE IMPORTED ${ARGN})
  target_link_libraries(culvert::compiled INTERFACE ${bodies} culvert::culvert)
endfunction()

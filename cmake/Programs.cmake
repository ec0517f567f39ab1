# The functions that make Culvert's own programs and tests. A relative path is taken from the
# folder of the calling file.
#
# MODE is `compiled` or `header_only`. Without it, CULVERT_HEADER_ONLY_PROGRAMS decides.

# NCCL is no part of the toolkit. CULVERT_NCCL_DIR may be a prefix, or the folder nvidia/nccl of its
# Python package, which has no libnccl.so.
set(CULVERT_NCCL_DIR "" CACHE PATH "An install prefix of NCCL")
set(nccl_places ${CULVERT_NCCL_DIR} ${CUDAToolkit_TARGET_DIR} ${CUDAToolkit_LIBRARY_ROOT})
find_path(CULVERT_NCCL_INCLUDE nccl.h HINTS ${nccl_places} ${CUDAToolkit_INCLUDE_DIRS}
  PATH_SUFFIXES include)
find_library(CULVERT_NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
  HINTS ${nccl_places} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
mark_as_advanced(CULVERT_NCCL_INCLUDE CULVERT_NCCL_LIBRARY)
if(CULVERT_NCCL_INCLUDE AND CULVERT_NCCL_LIBRARY)
  add_library(nccl SHARED IMPORTED GLOBAL)
  set_target_properties(nccl PROPERTIES
    IMPORTED_LOCATION "${CULVERT_NCCL_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${CULVERT_NCCL_INCLUDE}")
endif()

find_library(CULVERT_NVJITLINK_LIBRARY nvJitLink HINTS ${CUDAToolkit_LIBRARY_DIR})
mark_as_advanced(CULVERT_NVJITLINK_LIBRARY)
if(CULVERT_NVJITLINK_LIBRARY AND NOT TARGET CUDA::nvJitLink) # CMake 3.25 does not know it.
  add_library(nvJitLink SHARED IMPORTED GLOBAL)
  set_target_properties(nvJitLink PROPERTIES IMPORTED_LOCATION "${CULVERT_NVJITLINK_LIBRARY}")
endif()

# Sets `result` to whether `source` is to be built: not if its `// links:` line names a library that
# may be missing, and is. Then `target` only says so.
function(culvert_can_build result target source)
  set(${result} TRUE PARENT_SCOPE)
  file(STRINGS "${source}" line REGEX "^// links:" LIMIT_COUNT 1)
  string(REGEX MATCHALL "nccl|cufft|curand|cublasLt|nvJitLink" optional "${line}")
  foreach(library IN LISTS optional)
    if(NOT TARGET ${library} AND NOT TARGET CUDA::${library})
      message(STATUS "No ${library}: leaving out ${target}")
      add_custom_target(${target} COMMAND "${CMAKE_COMMAND}" -E echo "${target} needs ${library}")
      set(${result} FALSE PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# culvert_add_program(<name> [MODE <mode>] SOURCES <file>... [LINKS <library>...])
function(culvert_add_program name)
  add_executable(${name})
  _culvert_set_up(${name} ${ARGN})
endfunction()

# culvert_add_library(<name> STATIC|SHARED|MODULE|OBJECT [MODE <mode>] SOURCES <file>...
#                     [LINKS <library>...])
function(culvert_add_library name type)
  add_library(${name} ${type})
  _culvert_set_up(${name} ${ARGN})
endfunction()

# culvert_add_image(<name> SOURCE <file.cu> FORMAT fatbin|cubin|ptx [ARCHITECTURES <a>...]
#                   [OPTIONS <nvcc option>...])
# Compiles kernels to a file. A cubin or PTX is for one architecture: by default the build's first.
function(culvert_add_image name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOURCE;FORMAT" "ARCHITECTURES;OPTIONS")
  cmake_path(ABSOLUTE_PATH arg_SOURCE BASE_DIRECTORY "${CMAKE_CURRENT_LIST_DIR}")
  if(NOT arg_FORMAT STREQUAL "fatbin")
    string(REGEX MATCH "[0-9]+[a-z]?" first "${arg_ARCHITECTURES};${CMAKE_CUDA_ARCHITECTURES}")
    if(NOT first)
      set(arg_ARCHITECTURES native)
    elseif(arg_FORMAT STREQUAL "ptx")
      set(arg_ARCHITECTURES ${first}-virtual)
    else()
      set(arg_ARCHITECTURES ${first}-real)
    endif()
  endif()
  set(image "${CMAKE_CURRENT_BINARY_DIR}/${name}.${arg_FORMAT}")
  add_custom_target(${name} DEPENDS "${image}")
  set_target_properties(${name} PROPERTIES
    CULVERT_IMAGE "${image}"
    INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/tests")
  _culvert_compile_kernels("${image}" ${name} "${arg_SOURCE}" ${arg_FORMAT} "${arg_ARCHITECTURES}"
    ${arg_OPTIONS})
endfunction()

# Defines `macro` in `target` as the path of `other`: a program, a library or an image.
function(culvert_define_path target macro other)
  get_target_property(path ${other} CULVERT_IMAGE)
  if(NOT path)
    set(path "$<TARGET_FILE:${other}>")
  endif()
  target_compile_definitions(${target} PRIVATE "${macro}=\"${path}\"")
  add_dependencies(${target} ${other})
endfunction()

# culvert_test_program(<test name> <target> [<argument>...])
# The test passes if the program exits with 0. It is skipped if that is 77, which says "no GPU".
function(culvert_test_program name target)
  list(TRANSFORM ARGN REPLACE "^(.+)$" "[==[\\1]==]")
  list(JOIN ARGN " " arguments)
  _culvert_call_in_ctest("${name}"
    "add_program_test([==[${name}]==] [==[$<TARGET_FILE:${target}>]==] ${arguments})")
endfunction()

# Makes each Catch2 case in `target` a test named "<prefix>: <case>", labelled with its tags.
function(culvert_test_cases prefix target)
  _culvert_call_in_ctest(${target} "add_catch_tests(${prefix} [==[$<TARGET_FILE:${target}>]==])")
endfunction()

# Makes one program of each .cu and .cpp file in this folder, as the target <prefix>_<stem>, with
# kernels/<stem>.cu embedded as <stem>_kernels() if it exists. Returns the stems.
function(culvert_add_folder_of_programs prefix result)
  file(GLOB sources CONFIGURE_DEPENDS *.cu *.cpp)
  file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
  set(stems "")
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM stem)
    culvert_can_build(possible ${prefix}_${stem} "${source}")
    if(NOT possible)
      continue()
    endif()
    culvert_add_program(${prefix}_${stem} SOURCES "${source}")
    set_target_properties(${prefix}_${stem} PROPERTIES OUTPUT_NAME ${stem})
    if("${CMAKE_CURRENT_SOURCE_DIR}/kernels/${stem}.cu" IN_LIST kernels)
      culvert_embed_kernels(${prefix}_${stem} NAME ${stem}_kernels SOURCE kernels/${stem}.cu)
    endif()
    list(APPEND stems ${stem})
  endforeach()
  set(${result} ${stems} PARENT_SCOPE)
endfunction()

# Includes `folder`/extra.cmake, which adds the targets that no convention covers, if it exists.
function(culvert_include_extra folder)
  file(GLOB extra CONFIGURE_DEPENDS "${folder}/extra.cmak[e]")
  if(extra)
    include("${extra}")
  endif()
endfunction()

# A library is a target or a toolkit library's name, from LINKS or a `// links:` line of a source.
function(_culvert_set_up target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODE" "SOURCES;LINKS")
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${CMAKE_CURRENT_LIST_DIR}")
    target_sources(${target} PRIVATE "${source}")
    file(STRINGS "${source}" line REGEX "^// links:" LIMIT_COUNT 1)
    string(REPLACE "// links:" "" line "${line}")
    separate_arguments(named UNIX_COMMAND "${line}")
    list(APPEND arg_LINKS ${named})
  endforeach()
  if(arg_MODE STREQUAL "compiled" OR (NOT arg_MODE AND NOT CULVERT_HEADER_ONLY_PROGRAMS))
    target_link_libraries(${target} PRIVATE ${culvert_bodies})
  elseif(arg_MODE AND NOT arg_MODE STREQUAL "header_only")
    message(FATAL_ERROR "${target} has the MODE `${arg_MODE}`, not `compiled` or `header_only`")
  endif()
  target_link_libraries(${target} PRIVATE culvert_development)
  foreach(library IN LISTS arg_LINKS)
    if(library STREQUAL "nvrtc" AND CUDA_nvrtc_LIBRARY)
      # CUDA::nvrtc may bring in the driver, without which the program would then not start.
      target_link_libraries(${target} PRIVATE "${CUDA_nvrtc_LIBRARY}")
    elseif(TARGET CUDA::${library})
      target_link_libraries(${target} PRIVATE CUDA::${library})
    elseif(library STREQUAL "cuda")
      target_link_libraries(${target} PRIVATE CUDA::cuda_driver)
    elseif(TARGET ${library})
      target_link_libraries(${target} PRIVATE ${library})
    elseif(NOT library MATCHES "^(cub|nvtx|thrust)$") # These are headers alone.
      message(FATAL_ERROR "${target} links `${library}`, which this CUDA toolkit does not have")
    endif()
  endforeach()
endfunction()

# Has ctest run `call`, a function of RegisterTests.cmake, each time it starts.
function(_culvert_call_in_ctest name call)
  string(MAKE_C_IDENTIFIER "${name}" name)
  set(stem "${CMAKE_CURRENT_BINARY_DIR}/ctest/${name}")
  file(GENERATE OUTPUT "${stem}-$<CONFIG>.cmake" CONTENT "\
set(timeout ${CULVERT_TEST_TIMEOUT})
set(group_label group/${culvert_group})
include([==[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/RegisterTests.cmake]==])
${call}
")
  set(config "${CMAKE_BUILD_TYPE}")
  if(CMAKE_CONFIGURATION_TYPES)
    set(config "\${CTEST_CONFIGURATION_TYPE}")
  endif()
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${stem}-${config}.cmake")
endfunction()

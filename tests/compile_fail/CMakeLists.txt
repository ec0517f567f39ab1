# Code that must not compile is compiled when its test runs. To keep that cheap it goes without
# the bodies, and no further than the front end, where the first pass that fails ends nvcc.
set(flags -DCULVERT_COMPILED -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/tests)
set(check.nvcc "${CMAKE_CUDA_COMPILER}" -std=c++20 --extended-lambda ${flags} -x cu -cuda)
if(CMAKE_CUDA_HOST_COMPILER)
  set(ccbin -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
  list(APPEND check.nvcc ${ccbin})
endif()
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE toolkit_includes)
set(check.host "${CMAKE_CXX_COMPILER}" -std=c++20 ${flags} ${toolkit_includes} -fsyntax-only)

function(expect_compile_error source compiler)
  cmake_path(GET source FILENAME file)
  set(name "compile_fail: ${file} (${compiler})")
  string(COMPARE EQUAL ${compiler} nvcc is_nvcc)
  add_test(NAME "${name}"
    COMMAND "${CMAKE_COMMAND}" "-DCOMMAND=${check.${compiler}};-o;${file}.${compiler}.out"
      "-DSOURCE=${source}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DNVCC=${is_nvcc}"
      -P "${PROJECT_SOURCE_DIR}/cmake/ExpectCompileError.cmake")
  set_tests_properties("${name}" PROPERTIES LABELS compile_fail TIMEOUT 180)
endfunction()

if(NOT MSVC)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
  foreach(source IN LISTS sources)
    # nvcc leaves this warning to the host compiler.
    if(source MATCHES "result_bool_tested")
      add_test(NAME "compile_fail: result_bool_tested.cpp (nvcc)"
        COMMAND "${CMAKE_CUDA_COMPILER}" -std=c++20 ${flags} ${ccbin} -x cu -c "${source}" -o unused.o)
      set_tests_properties("compile_fail: result_bool_tested.cpp (nvcc)" PROPERTIES
        PASS_REGULAR_EXPRESSION "tests whether the call succeeded" LABELS compile_fail TIMEOUT 180)
    else()
      expect_compile_error("${source}" nvcc)
    endif()
    if(source MATCHES "\\.cpp$")
      expect_compile_error("${source}" host)
    endif()
  endforeach()
endif()

# A field that `Round::add` does not know must not compile: in each kind of work that it takes, and
# in what those hold.
if(NOT MSVC)
  set(round "${PROJECT_SOURCE_DIR}/include/culvert/graph/detail/replay/round.hpp")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${round}")
  file(STRINGS "${round}" kinds REGEX "void add\\(const ")
  if(NOT kinds)
    message(FATAL_ERROR "${round} has no `void add(const <kind of work>&`")
  endif()
  list(TRANSFORM kinds REPLACE ".*void add\\(const ([A-Za-z0-9]+)&.*" "\\1")
  foreach(type IN LISTS kinds ITEMS LaunchShape Parameter Footprint Use)
    set(name "compile_fail: a new field in ${type}")
    add_test(NAME "${name}"
      COMMAND "${CMAKE_COMMAND}" "-DCOMMAND=${check.host}" "-DTYPE=${type}"
        "-DINCLUDE=${PROJECT_SOURCE_DIR}/include" "-DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/${type}"
        -P "${PROJECT_SOURCE_DIR}/cmake/ExpectFieldNoticed.cmake")
    set_tests_properties("${name}" PROPERTIES LABELS compile_fail TIMEOUT 180)
  endforeach()
endif()

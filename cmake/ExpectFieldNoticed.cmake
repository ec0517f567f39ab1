# Passes if one more field in the struct TYPE stops `Round::add` from compiling. COMMAND compiles the
# headers in INCLUDE, and the folder SCRATCH gets a changed copy of the one that defines TYPE.
cmake_minimum_required(VERSION 3.25)

file(REMOVE_RECURSE "${SCRATCH}")
file(GLOB_RECURSE headers RELATIVE "${INCLUDE}" "${INCLUDE}/*.hpp")
foreach(header IN LISTS headers)
  file(READ "${INCLUDE}/${header}" text)
  string(FIND "${text}" "\nstruct ${TYPE} {\n" start)
  if(NOT start EQUAL -1)
    string(SUBSTRING "${text}" 0 ${start} before)
    string(SUBSTRING "${text}" ${start} -1 text)
    string(FIND "${text}" "\n};" end)
    string(SUBSTRING "${text}" 0 ${end} fields)
    string(SUBSTRING "${text}" ${end} -1 after)
    file(WRITE "${SCRATCH}/${header}" "${before}${fields}\n  bool forgotten = false;${after}")
  endif()
endforeach()
if(NOT EXISTS "${SCRATCH}")
  message(FATAL_ERROR "No header defines `struct ${TYPE}`")
endif()

file(WRITE "${SCRATCH}/round.cpp" "#include <culvert/graph/detail/replay/round.hpp>\n")
list(INSERT COMMAND 1 "-I${SCRATCH}")
set(ENV{LC_ALL} C)
execute_process(COMMAND ${COMMAND} "${SCRATCH}/round.cpp"
  OUTPUT_VARIABLE output ERROR_VARIABLE output)

string(REGEX MATCH "[^\n]*: (fatal )?error[^\n]*" first_error "${output}")
if(NOT first_error MATCHES "round\\.hpp:.* names .*provided")
  message("${output}")
  message(FATAL_ERROR "A structured binding in round.hpp should name every field of ${TYPE}")
endif()

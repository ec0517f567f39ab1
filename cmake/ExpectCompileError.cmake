# Passes if COMMAND fails on SOURCE, and its first error holds the text that the first line of
# SOURCE gives as `// error: <text>`.
cmake_minimum_required(VERSION 3.25)

file(READ "${SOURCE}" source)
if(NOT source MATCHES "^// error: ([^\r\n]+)")
  message(FATAL_ERROR "${SOURCE} does not begin with `// error: <text>`")
endif()
set(expected "${CMAKE_MATCH_1}")

set(ENV{LC_ALL} C)
execute_process(COMMAND ${COMMAND} "${SOURCE}"
  RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
if(status EQUAL 0)
  message(FATAL_ERROR "${SOURCE} compiled, but should fail with: ${expected}")
endif()

string(REGEX MATCH ": (fatal |catastrophic )?error[^\n]*" first_error "${output}")
string(FIND "${first_error}" "${expected}" position)
if(position EQUAL -1)
  message("${output}")
  message(FATAL_ERROR "The first error should say: ${expected}")
endif()

# Passes if PROGRAM needs only the system's libraries, and cudart if RUNTIME is `shared`.
cmake_minimum_required(VERSION 3.25)

execute_process(COMMAND "${OBJDUMP}" -p "${PROGRAM}" OUTPUT_VARIABLE headers
  COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "NEEDED +[^.\n]+" needed "${headers}")
list(TRANSFORM needed REPLACE "NEEDED +" "")
if(NOT "libc" IN_LIST needed)
  message(FATAL_ERROR "Cannot read what ${PROGRAM} needs from:\n${headers}")
endif()
list(FILTER needed EXCLUDE REGEX "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+))$")

set(expected "")
if(RUNTIME STREQUAL "shared")
  set(expected libcudart)
endif()
if(NOT "${needed}" STREQUAL "${expected}")
  message(FATAL_ERROR "Beside the system's libraries, ${PROGRAM} needs [${needed}], not [${expected}]")
endif()

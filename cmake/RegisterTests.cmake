# Runs inside ctest, so that CULVERT_REQUIRE_GPU is read when the tests run, not when they are built.
cmake_policy(VERSION 3.25)

# Further arguments are the properties that recognise a skip. Without them a skip is a failure.
function(set_test_rules name labels)
  if("$ENV{CULVERT_REQUIRE_GPU}" STREQUAL "1" AND NOT multi_gpu IN_LIST labels)
    set(ARGN "")
  endif()
  # The CUDA driver maps memory where AddressSanitizer would keep a guard.
  set(environment "ASAN_OPTIONS=protect_shadow_gap=0:$ENV{ASAN_OPTIONS}")
  list(APPEND environment CULVERT_COMPILE_CACHE=off) # Or a second run would not compile.
  # Streams that share one of the GPU's queues hold each other up, which a gate takes for a fault.
  if(proof IN_LIST labels AND gate IN_LIST labels)
    list(APPEND environment CUDA_DEVICE_MAX_CONNECTIONS=32)
  endif()
  set_tests_properties("${name}" PROPERTIES
    TIMEOUT ${timeout} LABELS "${labels};${group_label}" ${ARGN} ENVIRONMENT "${environment}")
  if(whole_gpu IN_LIST labels)
    set_tests_properties("${name}" PROPERTIES RUN_SERIAL ON)
  endif()
endfunction()

function(add_program_test name program)
  string(REGEX MATCH "^[a-z_]+" group "${name}")
  add_test("${name}" "${program}" ${ARGN})
  set_test_rules("${name}" "${group};program" SKIP_RETURN_CODE 77)
endfunction()

# Lists the cases without running any. Of the hidden ones, only [.isolated] cases are tests.
function(add_catch_tests prefix program)
  set(list_cases "${program}" "~[.],[isolated]" --list-tests --reporter JSON --order decl)
  execute_process(COMMAND ${list_cases} OUTPUT_VARIABLE listing ERROR_QUIET TIMEOUT ${timeout})
  string(JSON cases ERROR_VARIABLE error GET "${listing}" listings tests)
  if(error OR cases STREQUAL "[]")
    set(name "${prefix}: the program is built and lists its cases")
    add_test("${name}" "${program}" --list-tests)
    set_tests_properties("${name}" PROPERTIES
      LABELS "${prefix};${group_label}" TIMEOUT ${timeout} FAIL_REGULAR_EXPRESSION ".*")
    return()
  endif()

  string(JSON count LENGTH "${cases}")
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    string(JSON case GET "${cases}" ${index})
    string(JSON name GET "${case}" name)
    string(JSON tags GET "${case}" tags)
    string(REGEX MATCHALL "[A-Za-z0-9_-]+" labels "${prefix} ${tags}")
    if(prefix STREQUAL "proof" AND gate IN_LIST labels AND NOT tags MATCHES "isolated|whole_gpu")
      continue()
    endif()
    string(REGEX REPLACE "([^A-Za-z0-9 ])" "\\\\\\1" pattern "${name}")
    string(REPLACE ";" "," name "${prefix}: ${name}")
    add_test("${name}" "${program}" "${pattern}" --colour-mode none)
    # Catch2's exit code for a skip is 4, but so is that for four failed checks: read its summary.
    set_test_rules("${name}" "${labels}" SKIP_REGULAR_EXPRESSION "\ntest cases: +1 \\| +1 skipped\n")
  endforeach()

  # These share a process, since the driver takes seconds to start one with 32 queues.
  if(prefix STREQUAL "proof")
    set(name "proof: the cases with a gate")
    add_test("${name}" "${program}" "[gate]~[isolated]~[whole_gpu]" --colour-mode none)
    set_test_rules("${name}" "proof;gate;gpu"
      SKIP_REGULAR_EXPRESSION "\ntest cases: +[0-9]+ \\| +[0-9]+ skipped\n")
    math(EXPR longer "3 * ${timeout}")
    set_tests_properties("${name}" PROPERTIES TIMEOUT ${longer} COST 100)
  endif()
endfunction()

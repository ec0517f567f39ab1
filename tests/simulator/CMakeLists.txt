# The simulated driver, and the program of the tests that run on it: see docs/development.md.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
culvert_add_tests(simulated
  SOURCES ${sources} ../proof/random_program_test.cpp ../proof/capture_pairs_test.cpp
    ../proof/found_pointers_test.cpp ../proof/ordered_test.cpp ../proof/twins_test.cpp ../diagnostics/races_test.cpp
    ../proof/replay_default_test.cpp ../proof/replay_raw_calls_test.cpp
    ../proof/replay_pinning_test.cpp ../proof/replay_threads_test.cpp
    ../proof/graph_queries_test.cpp ../proof/spare_pools_test.cpp)
target_precompile_headers(simulated_test REUSE_FROM culvert_precompiled)
target_compile_definitions(simulated_test PRIVATE CULVERT_SIMULATED)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS runtime.cpp)
file(STRINGS runtime.cpp wrapped REGEX "^WRAP\\(")
string(REGEX MATCHALL "WRAP\\([A-Za-z]+" wrapped "${wrapped}")
list(TRANSFORM wrapped REPLACE "WRAP\\(" "LINKER:--wrap=")
target_link_options(simulated_test PRIVATE ${wrapped})

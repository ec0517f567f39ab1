target_sources(diagnostics_test PRIVATE "${CMAKE_CURRENT_LIST_DIR}/kernels.cu")

if(UNIX)
  culvert_add_program(watched MODE header_only SOURCES programs/watched.cu)
  target_sources(diagnostics_test PRIVATE "${CMAKE_CURRENT_LIST_DIR}/programs/watched_test.cpp")
  culvert_define_path(diagnostics_test WATCHED watched)

  culvert_add_program(basics_only MODE header_only SOURCES programs/basics_only.cpp)
  culvert_add_program(basics_compiled MODE compiled SOURCES programs/basics_only.cpp)
  set_target_properties(basics_compiled PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  culvert_define_path(diagnostics_test BASICS_ONLY basics_only)
  culvert_define_path(diagnostics_test BASICS_COMPILED basics_compiled)

  culvert_add_program(planted_race MODE compiled SOURCES programs/planted_race.cpp)
  culvert_define_path(diagnostics_test PLANTED_RACE planted_race)
  find_program(CULVERT_BASH bash REQUIRED)
  mark_as_advanced(CULVERT_BASH)
  add_executable(bash IMPORTED)
  set_target_properties(bash PROPERTIES IMPORTED_LOCATION "${CULVERT_BASH}")
  culvert_test_program("diagnostics: check-alarms tells a quiet suite from a broken one"
    bash "${CMAKE_CURRENT_LIST_DIR}/programs/check_alarms_test.sh")
endif()

if(UNIX)
  culvert_add_program(watched MODE header_only SOURCES programs/watched.cu)
  target_sources(diagnostics_test PRIVATE "${CMAKE_CURRENT_LIST_DIR}/programs/watched_test.cpp")
  culvert_define_path(diagnostics_test WATCHED watched)

  culvert_add_program(planted_race SOURCES programs/planted_race.cpp)
  find_program(CULVERT_BASH bash REQUIRED)
  mark_as_advanced(CULVERT_BASH)
  add_executable(bash IMPORTED)
  set_target_properties(bash PROPERTIES IMPORTED_LOCATION "${CULVERT_BASH}")
  culvert_test_program("diagnostics: check-alarms tells a quiet suite from a broken one"
    bash "${CMAKE_CURRENT_LIST_DIR}/programs/check_alarms_test.sh")
endif()

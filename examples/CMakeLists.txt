# Each file is one program and one test. standalone/ is a project of its own.

culvert_add_folder_of_programs(example examples)
foreach(example IN LISTS examples)
  culvert_test_program("example: ${example}" example_${example})
endforeach()
culvert_include_extra("${CMAKE_CURRENT_SOURCE_DIR}")

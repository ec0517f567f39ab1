# A group is the tests that scripts/test can build and run alone. Its programs are built by the target
# group_<name>, and its tests have the label group/<name>. groups.txt has a line for each: the name,
# and DEFAULT if it runs when none is named.

set(culvert_groups_file "${PROJECT_BINARY_DIR}/groups.txt")
file(WRITE "${culvert_groups_file}" "")

# Sets `result` to the targets of `all` in this folder and below it that no earlier call has taken.
function(culvert_take_targets result)
  set(found "")
  set(folders "${CMAKE_CURRENT_SOURCE_DIR}")
  while(folders)
    list(POP_FRONT folders folder)
    get_directory_property(below DIRECTORY "${folder}" SUBDIRECTORIES)
    list(APPEND folders ${below})
    get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
      get_target_property(excluded ${target} EXCLUDE_FROM_ALL)
      get_target_property(taken ${target} CULVERT_TAKEN)
      if(NOT excluded AND NOT taken)
        set_target_properties(${target} PROPERTIES CULVERT_TAKEN ON)
        list(APPEND found ${target})
      endif()
    endforeach()
  endwhile()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# culvert_begin_group(<name> [DEFAULT])
# The targets and tests from here to culvert_end_group are the group's.
function(culvert_begin_group name)
  file(APPEND "${culvert_groups_file}" "${name} ${ARGN}\n")
  set(culvert_group ${name} PARENT_SCOPE)
endfunction()

function(culvert_end_group)
  culvert_take_targets(targets)
  add_custom_target(group_${culvert_group})
  if(targets)
    add_dependencies(group_${culvert_group} ${targets})
  endif()
  unset(culvert_group PARENT_SCOPE)
endfunction()

# Adds a folder that is one group.
function(culvert_add_group_folder name folder)
  culvert_begin_group(${name})
  set_property(DIRECTORY PROPERTY LABELS group/${name}) # New folders inherit it, for add_test.
  add_subdirectory(${folder})
  set_property(DIRECTORY PROPERTY LABELS)
  culvert_end_group()
endfunction()

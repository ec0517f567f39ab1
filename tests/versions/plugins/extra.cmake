# One library, built in each way as a plugin that exports all of its symbols.
foreach(build header_only compiled next)
  culvert_add_build(library_${build} ${build} library.cu)
  add_library(plugin_${build} MODULE)
  target_link_libraries(plugin_${build} PRIVATE library_${build} culvert_development)
endforeach()

culvert_add_program(side_by_side MODE header_only SOURCES side_by_side.cpp)

function(culvert_test_side_by_side first second)
  foreach(scope local global)
    foreach(work host gpu)
      culvert_test_program("versions: ${first} then ${second}, loaded ${scope}ly, do ${work} work"
        side_by_side ${work} ${scope}
        $<TARGET_FILE:plugin_${first}> $<TARGET_FILE:plugin_${second}>)
    endforeach()
  endforeach()
endfunction()

foreach(today header_only compiled)
  culvert_test_side_by_side(next ${today})
  culvert_test_side_by_side(${today} next)
endforeach()

# Programs that have a build of the library inside. They link files, not Culvert's targets, so they
# depend on no linker option.
culvert_add_library(shared_state OBJECT MODE header_only SOURCES shared_state.cpp)
foreach(host header_only compiled)
  add_executable(host_${host} $<TARGET_OBJECTS:shared_state> $<TARGET_OBJECTS:library_${host}>)
  if(host STREQUAL "compiled")
    target_sources(host_${host} PRIVATE $<TARGET_OBJECTS:${culvert_bodies}>)
  endif()
  target_link_libraries(host_${host} PRIVATE CUDA::cudart_static)
  list(TRANSFORM sanitizers PREPEND -fsanitize= OUTPUT_VARIABLE sanitize)
  target_link_options(host_${host} PRIVATE ${sanitize})

  foreach(plugin header_only compiled)
    set(test "versions: a ${host} host shares its state with a ${plugin} plugin")
    set(path $<TARGET_FILE:plugin_${plugin}>)
    culvert_test_program("${test}" host_${host} local ${path})
    foreach(scope local global)
      culvert_test_program("${test}, after next was loaded ${scope}ly"
        host_${host} ${scope} ${path} $<TARGET_FILE:plugin_next>)
    endforeach()
  endforeach()
endforeach()

# Plugins that export one function and nothing else, as a DLL does.
foreach(name first second other_strings)
  culvert_add_library(sealed_${name} MODULE MODE header_only SOURCES sealed.cpp)
  target_link_options(sealed_${name} PRIVATE LINKER:--gc-sections
    "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/sealed.map")
  list(APPEND sealed $<TARGET_FILE:sealed_${name}>)
endforeach()
target_compile_definitions(sealed_other_strings PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
set_target_properties(sealed_second sealed_other_strings PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_executable(sealed_host "${CMAKE_CURRENT_LIST_DIR}/sealed_host.cpp")
target_link_libraries(sealed_host PRIVATE culvert_development ${CMAKE_DL_LIBS})
culvert_test_program("versions: plugins that hide all symbols share their state" sealed_host ${sealed})

# What the builds define, with every inline function emitted where the compiler can be told to.
foreach(build header_only next)
  culvert_add_build(all_symbols_${build} ${build} all_symbols.cpp)
  target_compile_options(all_symbols_${build} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-fkeep-inline-functions>)
  set(objects_${build} "$<TARGET_OBJECTS:library_${build}>|$<TARGET_OBJECTS:all_symbols_${build}>")
endforeach()
set_target_properties(all_symbols_next PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
set(objects_compiled "$<TARGET_OBJECTS:library_compiled>|$<TARGET_FILE:${culvert_bodies}>")
foreach(today header_only compiled)
  culvert_test_symbols("next and ${today}" "${objects_next}" "${objects_${today}}")
endforeach()

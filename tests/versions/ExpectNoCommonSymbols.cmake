# Passes if the object files FIRST and those in SECOND, each separated by `|`, define no symbol of
# Culvert's in common.
cmake_minimum_required(VERSION 3.25)

# The mangled names that mention Culvert.
function(read_symbols result files)
  string(REPLACE "|" ";" files "${files}")
  execute_process(COMMAND "${NM}" --extern-only --defined-only ${files}
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [A-Za-z] [^ \n]*culvert[^ \n]*" symbols "${listing}")
  if(NOT symbols)
    message(FATAL_ERROR "Found no symbol of Culvert's in ${files}")
  endif()
  list(TRANSFORM symbols REPLACE "^ . " "")
  set(${result} ${symbols} PARENT_SCOPE)
endfunction()

read_symbols(first "${FIRST}")
read_symbols(second "${SECOND}")
foreach(symbol IN LISTS first)
  set(in_first_${symbol} ON)
endforeach()

# Others' templates may be instantiated with the types that kernels take, which never change.
set(culverts_own "^_Z(Z|G[VR]Z?|T[A-Z])?N[KVRO]*7culvert")
set(kernel_types 4Span 6Span2D 6Span3D 11TextureView 11SurfaceView 8Geometry 13BasicFlagView
  10Comparison 9Condition 8Selector 6Extent 5Count)
list(JOIN kernel_types "|" kernel_types)
set(common "")
foreach(symbol IN LISTS second)
  if(in_first_${symbol})
    string(REGEX REPLACE "7culvert(${kernel_types})" "" rest "${symbol}")
    if(symbol MATCHES "${culverts_own}" OR rest MATCHES "culvert")
      list(APPEND common ${symbol})
    endif()
  endif()
endforeach()

list(REMOVE_DUPLICATES common)
list(SORT common)
if(common)
  list(JOIN common "\n" common)
  message("${common}")
  message(FATAL_ERROR "Both define the symbols above. Move them into the release's inline "
    "namespace, or mark them CULVERT_DETAIL_TAGGED if they are members of a type that kernels take.")
endif()

# Finds Catch2 v3: installed, or in CULVERT_DEPS_DIR/catch2. Failing that, fills that folder from the
# upstream release, or else from conda-forge.

set(CULVERT_CATCH2_URL "https://github.com/catchorg/Catch2/archive/v3.5.4.tar.gz"
  CACHE STRING "Where to get the source archive of Catch2 3.5.4")
set(CULVERT_CONDA_FORGE_URL "https://conda.anaconda.org/conda-forge"
  CACHE STRING "The conda-forge channel, or a mirror of it")
mark_as_advanced(CULVERT_CATCH2_URL CULVERT_CONDA_FORGE_URL)

# Unpacks `url` into `dir`, and sets `result` to whether it could be had.
function(_culvert_unpack result url sha256 dir)
  message(STATUS "Getting ${url}")
  set(${result} FALSE PARENT_SCOPE)
  file(REMOVE_RECURSE "${dir}")
  file(DOWNLOAD "${url}" "${dir}/archive" STATUS status TLS_VERIFY ON
    INACTIVITY_TIMEOUT 20 TIMEOUT 120)
  list(POP_FRONT status code)
  if(NOT code EQUAL 0)
    message(STATUS "  Not available: ${status}")
    return()
  endif()
  file(SHA256 "${dir}/archive" actual)
  if(NOT actual STREQUAL sha256)
    message(STATUS "  Not used: its SHA-256 is ${actual}, not ${sha256}")
    return()
  endif()
  file(ARCHIVE_EXTRACT INPUT "${dir}/archive" DESTINATION "${dir}")
  set(${result} TRUE PARENT_SCOPE)
endfunction()

function(_culvert_fetch_catch2 prefix)
  set(work "${prefix}-download")
  _culvert_unpack(unpacked "${CULVERT_CATCH2_URL}"
    b7754b711242c167d8f60b890695347f90a1ebc95949a045385114165d606dbb "${work}")
  if(unpacked)
    message(STATUS "Building Catch2")
    cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
    set(quietly OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND "${CMAKE_COMMAND}" -S "${work}/Catch2-3.5.4" -B "${work}/build"
      -G "${CMAKE_GENERATOR}" "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}" -DCMAKE_CXX_STANDARD=20
      -DCMAKE_BUILD_TYPE=Release -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_UNITY_BUILD=ON
      -DCMAKE_INSTALL_LIBDIR=lib "-DCMAKE_INSTALL_PREFIX=${work}/prefix" ${quietly})
    execute_process(COMMAND "${CMAKE_COMMAND}" --build "${work}/build" --config Release
      --parallel ${cores} --target install ${quietly})
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    # Later builds than this one need a newer libstdc++ than GCC 12's.
    set(package catch2-3.5.4-h00ab1b0_0)
    _culvert_unpack(unpacked "${CULVERT_CONDA_FORGE_URL}/linux-64/${package}.conda"
      b393c4a115dd0cdd474f900b9f443d28124225a959a2e016ea042534fed660e9 "${work}")
    if(unpacked)
      file(ARCHIVE_EXTRACT INPUT "${work}/pkg-${package}.tar.zst" DESTINATION "${work}/prefix")
    endif()
  endif()

  if(unpacked)
    file(RENAME "${work}/prefix" "${prefix}") # The folder is whole or absent.
  endif()
  file(REMOVE_RECURSE "${work}")
  if(NOT unpacked)
    message(FATAL_ERROR "The tests need Catch2 3.5 or later, and it could not be downloaded. "
      "Install it, for example into ${prefix}, or set CULVERT_BUILD_TESTS=OFF.")
  endif()
endfunction()

find_package(Catch2 3.5 CONFIG QUIET PATHS "${CULVERT_DEPS_DIR}/catch2")
if(NOT Catch2_FOUND)
  if(NOT EXISTS "${CULVERT_DEPS_DIR}/catch2")
    _culvert_fetch_catch2("${CULVERT_DEPS_DIR}/catch2")
  endif()
  find_package(Catch2 3.5 CONFIG REQUIRED PATHS "${CULVERT_DEPS_DIR}/catch2")
endif()

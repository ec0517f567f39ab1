# An overlay port, which packages the checkout that it is in.
get_filename_component(SOURCE_PATH "${CURRENT_PORT_DIR}/../../.." ABSOLUTE)
if(NOT EXISTS "${SOURCE_PATH}/include/culvert/version.hpp")
  message(FATAL_ERROR "This port builds from Culvert's checkout, so it cannot be copied out of it. "
    "Name the checkout's packaging/vcpkg as an overlay.")
endif()

set(VCPKG_BUILD_TYPE release) # Nothing is compiled: the user's project builds culvert::compiled.

vcpkg_find_cuda(OUT_CUDA_TOOLKIT_ROOT toolkit)
vcpkg_cmake_configure(SOURCE_PATH "${SOURCE_PATH}"
  OPTIONS -DCULVERT_BUILD_TESTS=OFF -DCULVERT_BUILD_EXAMPLES=OFF "-DCUDAToolkit_ROOT=${toolkit}")
# The CMake package stays in share/cmake/culvert, from where it finds the headers.
vcpkg_cmake_install()

file(REMOVE_RECURSE "${CURRENT_PACKAGES_DIR}/share/doc")
file(INSTALL "${CURRENT_PORT_DIR}/usage" DESTINATION "${CURRENT_PACKAGES_DIR}/share/${PORT}")
vcpkg_install_copyright(FILE_LIST "${SOURCE_PATH}/LICENSE")

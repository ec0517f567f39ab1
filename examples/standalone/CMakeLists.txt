# A complete project to copy. With Culvert installed in <prefix>:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=<prefix> && cmake --build build && build/histogram
cmake_minimum_required(VERSION 3.25)
project(histogram LANGUAGES CXX CUDA)

find_package(culvert 0.3 REQUIRED)

add_executable(histogram histogram.cu)
# The choice for a project of more than two files. culvert::culvert is the same API, header-only.
target_link_libraries(histogram PRIVATE culvert::compiled)

enable_testing()
add_test(NAME histogram COMMAND histogram)
set_tests_properties(histogram PROPERTIES SKIP_RETURN_CODE 77)

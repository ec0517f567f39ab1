# Enables the CUDA language for Culvert's own programs. Unless told otherwise it builds for this
# machine's GPU, or for Hopper where there is none, so that every feature is compiled.

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(CMAKE_CUDA_COMPILER nvcc REQUIRED PATH_SUFFIXES bin
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT
    PATHS ENV CUDA_PATH ENV CUDA_HOME /usr/local/cuda /opt/cuda)
endif()

if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
  enable_language(CUDA)
else()
  enable_language(CUDA)
  set(architectures 90)
  if(CMAKE_CUDA_ARCHITECTURES_NATIVE MATCHES "^[0-9]")
    string(REPLACE "-real" "" architectures "${CMAKE_CUDA_ARCHITECTURES_NATIVE}")
  endif()
  set_property(CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY VALUE "${architectures}")
endif()

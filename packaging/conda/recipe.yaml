# A recipe for rattler-build, which packages the checkout that it is in.
package:
  name: culvert
  version: 0.3.0

source:
  path: ../..
  filter:
    - CMakeLists.txt
    - LICENSE
    - cmake/**
    - include/**
    - src/**

build:
  number: 0
  # Nothing is compiled: the user's project builds culvert::compiled.
  noarch: generic
  script:
    - cmake -S . -B build -G Ninja -DCULVERT_BUILD_TESTS=OFF -DCULVERT_BUILD_EXAMPLES=OFF
    - cmake --install build --prefix "$PREFIX"

requirements:
  # CMake looks for a compiler and a toolkit, though the installed files depend on neither.
  build:
    - cmake >=3.25
    - ninja
    - cuda-nvcc
  # The toolkit is the user's choice: conda's or the system's. Windows has another layout.
  run:
    - __unix

tests:
  - package_contents:
      files:
        - include/culvert/culvert.hpp
        - share/cmake/culvert/culvertConfig.cmake
        - share/culvert/src/culvert.cpp

about:
  summary: "A header-only C++20 library over CUDA: streams, memory, kernel launches and graphs"
  license: MIT
  license_file: LICENSE

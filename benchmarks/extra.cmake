target_sources(benchmark_launch PRIVATE "${CMAKE_CURRENT_LIST_DIR}/support/heap.cpp")

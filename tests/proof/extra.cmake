if(TARGET CUDA::cublas)
  target_link_libraries(proof_test PRIVATE CUDA::cublas)
  set_property(SOURCE "${CMAKE_CURRENT_LIST_DIR}/matrix_test.cu"
    "${CMAKE_CURRENT_LIST_DIR}/twins_test.cpp" APPEND PROPERTY COMPILE_DEFINITIONS CULVERT_HAVE_CUBLAS)
endif()

if(TARGET CUDA::cublasLt AND TARGET CUDA::cufft)
  target_link_libraries(proof_test PRIVATE CUDA::cublasLt CUDA::cufft)
  set_property(SOURCE "${CMAKE_CURRENT_LIST_DIR}/matrix_test.cu" APPEND PROPERTY
    COMPILE_DEFINITIONS CULVERT_HAVE_PLANS)
endif()

if(TARGET nccl)
  target_link_libraries(proof_test PRIVATE nccl)
  set_property(SOURCE "${CMAKE_CURRENT_LIST_DIR}/matrix_test.cu" APPEND PROPERTY
    COMPILE_DEFINITIONS CULVERT_HAVE_NCCL)
endif()

if(WIN32)
  return()
endif()

culvert_add_program(proof_exit SOURCES programs/exit.cpp LINKS culvert_test_support)
culvert_define_path(proof_test EXIT_PROGRAM proof_exit)

culvert_add_library(proof_maker MODULE MODE header_only SOURCES programs/maker.cu)
culvert_add_library(proof_user MODULE SOURCES programs/user.cpp)
foreach(library proof_maker proof_user)
  culvert_host_options(${library} PRIVATE -fvisibility=hidden -fvisibility-inlines-hidden)
endforeach()
culvert_define_path(proof_test MAKER_LIBRARY proof_maker)
culvert_define_path(proof_test USER_LIBRARY proof_user)

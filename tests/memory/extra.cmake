# The second process of ipc_test.cpp.
culvert_add_program(ipc_importer SOURCES programs/ipc_importer.cpp)
culvert_define_path(memory_test IPC_IMPORTER ipc_importer)

# Buffers pass to and from PyTorch. Without torch the test is skipped.
set(Python3_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python3 QUIET COMPONENTS Interpreter)
if(Python3_Interpreter_FOUND AND NOT WIN32 AND NOT CULVERT_SANITIZE)
  culvert_add_library(dlpack_bridge MODULE SOURCES ../interop/programs/dlpack_bridge.cpp)
  culvert_test_program("dlpack: pytorch" Python3::Interpreter
    "${CMAKE_CURRENT_LIST_DIR}/../interop/dlpack_torch.py" "$<TARGET_FILE:dlpack_bridge>")
endif()

# The second process of ipc_test.cpp.
culvert_add_program(ipc_importer SOURCES programs/ipc_importer.cpp)
culvert_define_path(memory_test IPC_IMPORTER ipc_importer)

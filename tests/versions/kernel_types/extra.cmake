# The frozen kernels, in each form that reaches a program.
culvert_add_library(frozen_kernels OBJECT MODE header_only SOURCES frozen_kernels.cu)
culvert_add_tests(kernel_types SOURCES kernel_types_test.cpp LINKS frozen_kernels)
foreach(format ptx cubin)
  culvert_add_image(frozen_${format} SOURCE frozen_kernels.cu FORMAT ${format})
  string(TOUPPER frozen_${format} macro)
  culvert_define_path(kernel_types_test ${macro} frozen_${format})
endforeach()

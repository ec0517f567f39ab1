# One source in every form that a module is loaded from. Each macro is the path of one.
function(culvert_add_sample macro format)
  string(TOLOWER ${macro} image)
  culvert_add_image(${image} SOURCE fixtures/sample_kernels.cu FORMAT ${format} OPTIONS ${ARGN})
  culvert_define_path(kernel_test ${macro} ${image})
endfunction()

culvert_add_sample(SAMPLE_PTX ptx)
culvert_add_sample(SAMPLE_CUBIN cubin)
culvert_add_sample(SAMPLE_RELOCATABLE_CUBIN cubin -rdc=true)
culvert_add_sample(SAMPLE_FATBIN fatbin --no-compress)
culvert_add_sample(SAMPLE_COMPRESSED_FATBIN fatbin -Xfatbin=-compress-all)

# The CUDA double without the names that came with CUDA 12.8.
add_double(old_driver cuda 1 ../nvidia/cuda.c OLD_DRIVER)

# Stand-ins for NVML, DCGM and the CUDA driver, each under its real soname in a folder of its own.
file(GLOB wheel_headers "$ENV{HOTLAP_VENV}/lib/python*/site-packages/nvidia/*/include"
     "${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/nvidia/*/include")
find_path(NVML_INCLUDE nvml.h HINTS ${wheel_headers} /usr/local/cuda/include)
find_path(CUDA_INCLUDE cuda.h HINTS ${wheel_headers} /usr/local/cuda/include)
if(NOT NVML_INCLUDE OR NOT CUDA_INCLUDE)
  message(FATAL_ERROR "The tests need NVIDIA's nvml.h and cuda.h. `make test` installs them.")
endif()

add_library(knobs SHARED knobs.c)
target_include_directories(knobs PUBLIC .)
set_target_properties(knobs PROPERTIES C_VISIBILITY_PRESET default)

function(add_double folder name version source)
  add_library(${folder}_double SHARED ${source})
  target_compile_definitions(${folder}_double PRIVATE ${ARGN})
  target_compile_options(${folder}_double PRIVATE -Wno-missing-prototypes -Wno-unused-parameter)
  target_include_directories(${folder}_double SYSTEM PRIVATE ${NVML_INCLUDE} ${CUDA_INCLUDE})
  target_include_directories(${folder}_double PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${folder}_double PRIVATE knobs)
  set_target_properties(${folder}_double PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${folder} C_VISIBILITY_PRESET default)
endfunction()

add_double(nvml nvidia-ml 1 nvml.c)
add_double(old_nvml nvidia-ml 1 nvml.c OLD_DRIVER)
add_double(noisy_nvml nvidia-ml 1 nvml_stub.c)
add_double(dcgm dcgm 4 dcgm.c)
add_double(dcgm3 dcgm 3 dcgm.c)
add_double(driver cuda 1 cuda.c)

target_sources(test_telemetry PRIVATE $<TARGET_OBJECTS:hotlap_telemetry>)
target_link_libraries(test_telemetry_block PRIVATE knobs)
target_compile_definitions(test_telemetry_block PRIVATE NVML_DOUBLE="$<TARGET_FILE:nvml_double>"
                           DCGM_DOUBLE="$<TARGET_FILE:dcgm_double>")
add_dependencies(test_telemetry_block nvml_double dcgm_double)

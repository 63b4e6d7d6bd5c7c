find_package(OpenCL REQUIRED)

add_executable(opencl_scenarios opencl_scenarios.c opencl_abi_check.c)
target_compile_definitions(opencl_scenarios PRIVATE CL_TARGET_OPENCL_VERSION=300
                           CL_USE_DEPRECATED_OPENCL_1_1_APIS CL_USE_DEPRECATED_OPENCL_1_2_APIS)
target_include_directories(opencl_scenarios PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(opencl_scenarios PRIVATE hotlap::hotlap OpenCL::OpenCL Threads::Threads)

add_library(other_layer MODULE other_layer.c)
target_compile_definitions(other_layer PRIVATE CL_TARGET_OPENCL_VERSION=300)
target_include_directories(other_layer SYSTEM PRIVATE ${OpenCL_INCLUDE_DIRS})
set_target_properties(other_layer PROPERTIES C_VISIBILITY_PRESET default)

add_library(probe SHARED probe.c $<TARGET_OBJECTS:hotlap> $<TARGET_OBJECTS:hotlap_telemetry>)
target_link_libraries(probe PRIVATE hotlap_core m)
set_target_properties(probe PROPERTIES OUTPUT_NAME hotlap SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY probe)

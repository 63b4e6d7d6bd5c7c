# So that `hotlap doctor` looks for CUPTI as the library does.
target_sources(hotlap_program PRIVATE src/capture/cupti_library.c)

# Programs that use a device, or a stand-in for one. The library itself needs none of this.
if(HOTLAP_BUILD_EXAMPLES)
  find_package(OpenCL QUIET)
endif()
if(HOTLAP_BUILD_EXAMPLES AND OpenCL_FOUND)
  add_executable(blur examples/devices/blur.c)
  target_link_libraries(blur PRIVATE hotlap::hotlap OpenCL::OpenCL)
  set_target_properties(blur PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples)
endif()
if(HOTLAP_BUILD_TESTS)
  add_subdirectory(tests/devices)
endif()

# Programs that use a device, or a stand-in for one. The library itself needs none of this.
if(HOTLAP_BUILD_TESTS)
  add_subdirectory(tests/devices)
endif()

# The library and the program again, linked so that their own calls to glibc go through failing.c.
file(STRINGS failing.c wrapper_lines REGEX "^(SYSTEM|MEMORY)_CALL\\(")
set(wrapped open fcntl)
foreach(line IN LISTS wrapper_lines)
  if(line MATCHES "^[A-Z]+_CALL\\([^,]+, ([a-z0-9_]+),")
    list(APPEND wrapped ${CMAKE_MATCH_1})
  endif()
endforeach()
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS failing.c)

add_library(failing_library SHARED failing.c $<TARGET_OBJECTS:hotlap> $<TARGET_OBJECTS:hotlap_telemetry>)
target_compile_definitions(failing_library PRIVATE PLAN_VARIABLE="FAIL_IN_LIBRARY")
target_link_libraries(failing_library PRIVATE hotlap_core m)
target_link_options(failing_library PRIVATE ${wrapped})
set_target_properties(failing_library PROPERTIES OUTPUT_NAME hotlap SOVERSION 1)

add_executable(failing_program failing.c $<TARGET_OBJECTS:hotlap_program> $<TARGET_OBJECTS:hotlap_telemetry>)
target_compile_definitions(failing_program PRIVATE PLAN_VARIABLE="FAIL_IN_PROGRAM")
target_link_libraries(failing_program PRIVATE hotlap_report)
target_link_options(failing_program PRIVATE ${wrapped})
set_target_properties(failing_program PROPERTIES OUTPUT_NAME failing-hotlap
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

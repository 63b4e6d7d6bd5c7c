# `cmake --install`: the program, the library, and the files by which C projects find it.
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
target_compile_definitions(hotlap_program PRIVATE HL_BIN_TO_LIB="${bin_to_lib}")

install(TARGETS hotlap_program)
install(TARGETS hotlap EXPORT hotlap)
install(FILES include/hotlap.h TYPE INCLUDE)
install(FILES ${boot_files} DESTINATION ${CMAKE_INSTALL_LIBDIR}/hotlap/boot)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/hotlap)
install(EXPORT hotlap NAMESPACE hotlap:: FILE hotlap-config.cmake DESTINATION ${package_directory})
write_basic_package_version_file(hotlap-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/hotlap-config-version.cmake DESTINATION ${package_directory})

# Relative to the file itself, so that `--prefix` can be chosen at install time.
file(RELATIVE_PATH pkgconfig_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig"
     "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/hotlap.pc.in hotlap.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/hotlap.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

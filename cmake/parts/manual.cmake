# The man page and the shells' completion, for `cmake --install` and for the wheel.
if(SKBUILD)
  set(share ${SKBUILD_DATA_DIR}/share)
  set(manuals ${share}/man)
else()
  set(share ${CMAKE_INSTALL_DATADIR})
  set(manuals ${CMAKE_INSTALL_MANDIR})
endif()

install(FILES src/cli/hotlap.bash DESTINATION ${share}/bash-completion/completions RENAME hotlap)
install(FILES src/cli/hotlap.zsh DESTINATION ${share}/zsh/site-functions RENAME _hotlap)

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(WARNING "The man page is left out: hotlap writes it, and cannot run here. "
                  "Set CMAKE_CROSSCOMPILING_EMULATOR to have it.")
  return()
endif()

string(TIMESTAMP manual_date %Y-%m-%d UTC)
configure_file(src/cli/hotlap.1.in hotlap.1.in @ONLY)
add_custom_command(OUTPUT hotlap.1 COMMAND hotlap_program __manual < hotlap.1.in > hotlap.1
                   DEPENDS hotlap_program ${PROJECT_BINARY_DIR}/hotlap.1.in VERBATIM)
add_custom_target(manual ALL DEPENDS hotlap.1)
install(FILES ${PROJECT_BINARY_DIR}/hotlap.1 DESTINATION ${manuals}/man1)

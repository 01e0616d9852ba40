# What `cmake --install` installs. The Debian package is made of the same.
include(GNUInstallDirs)

install(TARGETS postern postern-verify)
install(PROGRAMS postern-tap TYPE BIN)
install(FILES postern.sysusers DESTINATION lib/sysusers.d RENAME postern.conf)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)

# Debian's zsh looks in one place for packages' files, and in another for all others.
set(POSTERN_ZSH_FUNCTIONS ${CMAKE_INSTALL_DATADIR}/zsh/site-functions
    CACHE STRING "Where zsh's completion is installed")
install(FILES completion/postern.zsh DESTINATION ${POSTERN_ZSH_FUNCTIONS} RENAME _postern)
install(FILES completion/postern.bash
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME postern)
install(FILES completion/postern.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

# Rendering runs the binary, so it waits for the install. A build then needs no lowdown.
foreach(page postern.1 postern-verify.1 postern.cfg.5 postern-tap.8)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${page})
  string(REGEX MATCH ".$" section ${page})
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    \"${CMAKE_CURRENT_SOURCE_DIR}/man/render\" \"$<TARGET_FILE:postern>\" ${page} \"${output}\")")
  install(FILES ${output} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} OPTIONAL)
endforeach()

# The unit names the binary, and `cmake --install --prefix` may move that after configuring.
set(unit ${CMAKE_CURRENT_BINARY_DIR}/postern.service)
install(CODE "
  cmake_path(APPEND CMAKE_INSTALL_FULL_BINDIR \"\${CMAKE_INSTALL_PREFIX}/\" ${CMAKE_INSTALL_BINDIR})
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_FULL_BINDIR NORMALIZE)
  configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/postern.service.in\" \"${unit}\" @ONLY)")
install(FILES ${unit} DESTINATION lib/systemd/system)

# What `cmake --install` installs. The Debian package is made of the same.
include(GNUInstallDirs)

install(TARGETS postern)
install(PROGRAMS postern-tap TYPE BIN)
install(FILES postern.sysusers DESTINATION lib/sysusers.d RENAME postern.conf)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)

# The unit names the binary, and `cmake --install --prefix` may move that after configuring.
set(unit ${CMAKE_CURRENT_BINARY_DIR}/postern.service)
install(CODE "
  cmake_path(APPEND CMAKE_INSTALL_FULL_BINDIR \"\${CMAKE_INSTALL_PREFIX}/\" ${CMAKE_INSTALL_BINDIR})
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_FULL_BINDIR NORMALIZE)
  configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/postern.service.in\" \"${unit}\" @ONLY)")
install(FILES ${unit} DESTINATION lib/systemd/system)

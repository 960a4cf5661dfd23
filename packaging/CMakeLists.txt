# Everything that `cmake --install` installs.

include(CMakePackageConfigHelpers)

set(systemd ${PROJECT_SOURCE_DIR}/systemd)
set(share ${CMAKE_INSTALL_DATADIR})

# Programs.
install(TARGETS itraced itracectl itrace-crash-hook)
install(TARGETS itraced-analyst itraced-courier itraced-keeper itraced-saver itraced-selftest
        DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/itraced)

# libitrace. Its pkg-config and CMake files find the library relative to themselves.
install(TARGETS itrace EXPORT itrace INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT itrace NAMESPACE itrace:: FILE itrace-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/itrace)
write_basic_package_version_file(itrace-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/itrace-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/itrace)
file(RELATIVE_PATH includes_from_libdir
     ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(itrace.pc.in itrace.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/itrace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# systemd, D-Bus and polkit. systemd reads lib/, whatever the library folder is called.
configure_file(install_services.cmake.in install_services.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install_services.cmake)
install(FILES ${systemd}/itraced.socket ${systemd}/itraced-recording.target
        DESTINATION lib/systemd/system)
install(FILES ${systemd}/itraced.sysusers DESTINATION lib/sysusers.d RENAME itraced.conf)
install(FILES ${systemd}/itraced.catalog DESTINATION lib/systemd/catalog)
install(FILES ${systemd}/org.itrace.Recorder1.conf DESTINATION ${share}/dbus-1/system.d)
install(FILES ${systemd}/org.itrace.Recorder1.xml DESTINATION ${share}/dbus-1/interfaces)
install(FILES ${systemd}/org.itrace.policy DESTINATION ${share}/polkit-1/actions)

# The daemon needs no configuration file, and reads /etc whatever the prefix: this is an example.
install(FILES ${PROJECT_SOURCE_DIR}/config/itraced.toml DESTINATION ${share}/itraced)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto/itrace/v1 DESTINATION ${share}/itraced/proto/itrace)
install(DIRECTORY notify DESTINATION ${share}/itraced)
install(FILES itracectl.bash DESTINATION ${share}/bash-completion/completions RENAME itracectl)

# Manuals.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC USE_SOURCE_PERMISSIONS)
find_program(SCDOC scdoc REQUIRED)
set(pages "")
foreach(page itracectl.1 itrace_snapshot.3 itraced.8 itrace-crash-hook.8)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/man/${page}.scd)
  add_custom_command(OUTPUT ${page} COMMAND ${SCDOC} < ${source} > ${page} DEPENDS ${source})
  string(REGEX MATCH "[0-9]$" section ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page}
          DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
  list(APPEND pages ${page})
endforeach()
add_custom_target(manuals ALL DEPENDS ${pages})

# What an installation needs, without the tests.
add_custom_target(programs)
add_dependencies(programs
  itraced itraced-analyst itraced-courier itraced-keeper itraced-saver itraced-selftest itracectl itrace-crash-hook itrace manuals)

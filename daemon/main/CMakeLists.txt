itrace_folder(PROGRAM itraced
  USES daemon/api daemon/recorder daemon/store daemon/tables lib/base
  LINKS CLI11::CLI11 PkgConfig::SYSTEMD)
add_dependencies(itraced itraced-analyst itraced-keeper itraced-saver)
if(NOT ITRACE_SANITIZE)  # A sanitizer brings its own allocator.
  target_link_libraries(itraced PRIVATE PkgConfig::JEMALLOC)
endif()

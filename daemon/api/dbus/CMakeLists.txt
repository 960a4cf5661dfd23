itrace_folder(COLD
  USES daemon/api/service daemon/loop lib/base lib/snapshot
  LINKS PkgConfig::SDBUS PkgConfig::SYSTEMD)
string(REGEX MATCH "^[0-9]+" sdbus_major ${SDBUS_VERSION})
set_source_files_properties(connection.cc PROPERTIES
                            COMPILE_DEFINITIONS ITRACE_SDBUS_MAJOR=${sdbus_major})

itrace_folder(COLD
  USES daemon/api/dbus daemon/api/grpc daemon/api/service daemon/config lib/base
  LINKS PkgConfig::PROMETHEUS)

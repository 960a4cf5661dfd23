itrace_folder(COLD
  USES daemon/api/service daemon/config daemon/loop lib/base lib/tls
  LINKS PkgConfig::GRPC proto_standard)

itrace_folder(COLD
  USES client/itracectl/text lib/base lib/bucket lib/snapshot lib/tls
  LINKS OpenSSL::Crypto PkgConfig::GRPC proto_grpc proto_recorder)
